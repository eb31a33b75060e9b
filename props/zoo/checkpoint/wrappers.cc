#include "props/zoo/checkpoint/wrappers.h"

#include "model/checkpoint/store/file_ops.h"
#include "model/env/files.h"

namespace derail::props {

void WrappedStore::delete_in_place(const std::string& directory) {
  ObjectStore* objects = handle_.storage().object_store();
  if (objects == nullptr) return remove_trees(handle_, {directory});
  const auto found = handle_.retry([&] { return objects->list_keys(join_path(directory, "")); });
  for (auto object = found.rbegin(); object != found.rend(); ++object) {
    handle_.retry([&] { objects->remove_keys({&object->key, 1}); });
  }
}

}  // namespace derail::props
