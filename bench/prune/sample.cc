#include "bench/prune/sample.h"

#include <fmt/format.h>

#include <utility>

#include "model/backends/local.h"
#include "model/checkpoint/format/manifest.h"
#include "model/checkpoint/format/names.h"
#include "model/env/files.h"
#include "model/env/hash.h"

namespace derail::bench {

void make_sample(const std::string& model_dir,
                 const std::function<void(const std::string& path, std::string_view bytes)>& put) {
  const std::string bytes(1024, 'x');
  std::string evals;
  for (Step step = 1; step <= kCheckpoints; ++step) {
    Manifest manifest;
    manifest.info = {.step = step, .sequence = step, .writer = 1, .world_size = 1};
    manifest.info.highest_step = step;
    manifest.block_bytes = bytes.size();
    const SaveId save = id_of(manifest.info);
    const std::string directory = join_path(model_dir, checkpoint_name(step));
    // The manifest is one of the files.
    for (int rank = 1; rank < kFilesPerCheckpoint; ++rank) {
      const std::string name = fmt::format("rank-{:02}.safetensors", rank);
      put(join_path(join_path(directory, folder_name(save)), name), bytes);
      manifest.files.push_back({name, bytes.size(), {hash_bytes(bytes)}});
      manifest.info.size_bytes += bytes.size();
    }
    put(join_path(directory, manifest_name(save)), encode_manifest(manifest));
    evals += format_eval_line(step, {{"auc", 1.0 / static_cast<double>(step)}});
  }
  put(join_path(model_dir, kEvalFileName), evals);
}

void make_foreign_sample(
    const std::string& model_dir,
    const std::function<void(const std::string& path, std::string_view bytes)>& put) {
  const std::string bytes(1024, 'x');
  for (Step step = 1; step <= kCheckpoints; ++step) {
    for (int rank = 0; rank < kFilesPerCheckpoint; ++rank) {
      put(fmt::format("{}/{}/model/__{}_0.distcp", model_dir, checkpoint_name(step), rank), bytes);
    }
  }
  put(join_path(model_dir, kEvalFileName), "");
}

Env local_env(const StorageFactory& storage) {
  return {no_peers(), thread_tasks(), stderr_log(), storage};
}

TimedPasses::TimedPasses(const StorageFactory& storage, const std::string& model_dir,
                         RetentionPolicy policy)
    : manager_(local_env(storage),
               {.model_dir = model_dir,
                .retention = std::move(policy),
                .on_pass_begin = [this] { began_ = thread_tasks().now(); },
                .on_pass_end = [this](const PruneReport&) { ended_ = thread_tasks().now(); }}) {}

double TimedPasses::run() {
  manager_.prune();
  report_ = manager_.wait_for_prune().value();
  return std::chrono::duration<double>(ended_ - began_).count();
}

}  // namespace derail::bench
