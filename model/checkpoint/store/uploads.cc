#include "model/checkpoint/store/uploads.h"

#include "model/checkpoint/directory.h"
#include "model/env/files.h"

namespace derail {
namespace {

/// `key` is relative to the model directory.
std::optional<SaveId> save_that_puts(const std::string& key) {
  const std::string folder = parent_path(key);
  const std::optional<Step> step = step_of_name(parent_path(folder));
  return step ? parse_folder_name(base_name(folder), *step) : std::nullopt;
}

}  // namespace

SaveUploads list_save_uploads(RetryingStorage& handle, const std::string& model_dir) {
  ObjectStore* store = handle.storage().object_store();
  if (store == nullptr) return {};
  const std::string directory = join_path(model_dir, "");
  const std::string prefix = join_path(model_dir, kCheckpointPrefix);
  SaveUploads uploads;
  for (Upload& upload : handle.retry([&] { return store->list_uploads(prefix); })) {
    // Not every server heeds the prefix.
    if (!upload.key.starts_with(prefix)) continue;
    if (const auto save = save_that_puts(upload.key.substr(directory.size()))) {
      uploads[*save].push_back(std::move(upload));
    }
  }
  return uploads;
}

}  // namespace derail
