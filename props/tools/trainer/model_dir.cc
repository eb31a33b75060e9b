#include "props/tools/trainer/model_dir.h"

#include <fmt/format.h>

#include <filesystem>

#include "model/checkpoint/directory.h"
#include "model/checkpoint/store/store.h"
#include "model/env/files.h"

namespace derail::props {
namespace {

/// By its manifest, and not its name: a checkpoint may have been copied to any.
bool is_checkpoint(RetryingStorage& handle, const std::string& path) {
  const auto store = open_store(handle, parent_path(path));
  return store->read_head(handle, store->look_up(base_name(path), -1)).has_value();
}

}  // namespace

void require_outside_checkpoints(const Env& env, const std::string& model_dir) {
  RetryingStorage handle(env);
  const bool is_local = handle.storage().file_system() != nullptr;
  std::error_code unresolved;
  std::string path = model_dir;
  if (is_local) {
    path = std::filesystem::weakly_canonical(std::filesystem::absolute(model_dir), unresolved);
  }
  // The first save says what is wrong with such a path.
  if (unresolved) return;

  for (bool is_itself = true; parent_path(path) != path && !parent_path(path).ends_with(':');
       path = parent_path(path), is_itself = false) {
    // Above the model directory only these names can be pruned, and a bucket may be vast.
    if (!is_itself && !step_of_name(base_name(path))) continue;
    if (!is_checkpoint(handle, path)) continue;
    throw UsageError(fmt::format(
        "--model-dir: {} is {}a checkpoint. Name the directory that holds the checkpoints, such as "
        "{}; training goes on from the latest one there.",
        model_dir, is_itself ? "" : "inside ", parent_path(path)));
  }
}

}  // namespace derail::props
