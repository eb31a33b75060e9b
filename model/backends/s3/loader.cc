// A program that has this file takes its s3_storage from here, and so links no store.cc.

#include <dlfcn.h>

#include "model/backends/s3/plugin.h"
#include "model/backends/s3/store.h"

namespace derail {

StorageFactory s3_storage(const S3Settings& settings) {
  // Never closed, since handles run its code. It is found through the program's RPATH.
  void* const plugin = ::dlopen("libderail-s3.so", RTLD_NOW | RTLD_LOCAL);
  void* const entry = plugin != nullptr ? ::dlsym(plugin, "derail_s3_storage") : nullptr;
  if (entry == nullptr) {
    throw UsageError(std::string("s3:// needs the plugin that was built with derail: ") +
                     ::dlerror());
  }
  StorageFactory factory;
  reinterpret_cast<decltype(&derail_s3_storage)>(entry)(settings, factory);
  return factory;
}

}  // namespace derail
