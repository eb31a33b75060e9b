#include "model/backends/s3/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "model/backends/s3/store.h"

namespace {

/// Empty if there is none. The wheel has one, since the path that is built into its curl is that
/// of the machine which built it.
std::string ca_bundle_beside_plugin() {
  Dl_info self;
  if (::dladdr(reinterpret_cast<void*>(&ca_bundle_beside_plugin), &self) == 0) return "";
  std::error_code error;
  const auto file =
      std::filesystem::canonical(self.dli_fname, error).replace_filename("cacert.pem");
  return !error && std::filesystem::exists(file, error) ? file.string() : "";
}

}  // namespace

void derail_s3_storage(const derail::S3Settings& settings, derail::StorageFactory& factory) {
  derail::S3Settings completed = settings;
  if (completed.ca_bundle.empty()) completed.ca_bundle = ca_bundle_beside_plugin();
  factory = derail::s3_storage(completed);
}
