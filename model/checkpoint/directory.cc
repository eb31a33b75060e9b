#include "model/checkpoint/directory.h"

#include <algorithm>
#include <array>

#include "model/checkpoint/prune/pass.h"
#include "model/checkpoint/store/restore.h"
#include "model/checkpoint/store/snapshot.h"

namespace derail {
namespace {

constexpr std::uint64_t kVerifyBufferBytes = 8 << 20;

}  // namespace

std::string_view to_string(EntryState state) {
  constexpr std::array kNames = {"complete",    "damaged",  "newer format",
                                 "no manifest", "leftover", "ignored"};
  return kNames.at(static_cast<std::size_t>(state));
}

std::vector<CheckpointInfo> Survey::complete() const {
  std::vector<CheckpointInfo> checkpoints;
  checkpoints.reserve(entries.size());
  for (const SurveyEntry& entry : entries) {
    if (entry.state == EntryState::complete) checkpoints.push_back(entry.info);
  }
  if (!std::ranges::is_sorted(checkpoints, {}, id_of)) std::ranges::sort(checkpoints, {}, id_of);
  return checkpoints;
}

Survey survey_directory(const Env& env, const std::string& model_dir) {
  RetryingStorage handle(env, {}, "survey helper");
  return survey_snapshot(handle, *open_store(handle, model_dir), Need::latest);
}

std::optional<CheckpointInfo> find_checkpoint(const Env& env, const std::string& path) {
  RetryingStorage handle(env);
  const Inspection itself = inspect_path(handle, path);
  if (itself.entry && itself.entry->state != EntryState::no_manifest) {
    require_complete(itself, path);
    return itself.entry->info;
  }
  const std::vector<CheckpointInfo> complete = survey_directory(env, path).complete();
  if (complete.empty()) return std::nullopt;
  return complete.back();
}

std::unique_ptr<CheckpointReader> open_checkpoint(const Env& env, const std::string& path) {
  return open_again(RetryingStorage(env), {.path = path});
}

std::vector<std::string> verify_checkpoint(CheckpointReader& reader) {
  std::vector<std::string> problems;
  std::string buffer(std::min(reader.info().size_bytes, kVerifyBufferBytes), '\0');
  for (const CheckpointFile& file : reader.files()) {
    try {
      for (std::uint64_t offset = 0; offset < file.size_bytes; offset += buffer.size()) {
        const std::uint64_t count =
            std::min<std::uint64_t>(buffer.size(), file.size_bytes - offset);
        reader.read(file.name, offset, std::span(buffer).first(count));
      }
    } catch (const CheckpointDamaged& error) {
      problems.emplace_back(error.what());
    }
  }
  return problems;
}

PruneReport prune_directory(const Env& env, const std::string& model_dir,
                            const RetentionPolicy& policy, PruneMode mode) {
  policy.validate();
  RetryingStorage handle(env, {}, kPrunerHelperName);
  StepLocks locks(env.tasks);
  const PassKind kind = mode == PruneMode::dry_run ? PassKind::dry_run : PassKind::outside;
  return run_pass({handle, model_dir, policy, kind, env.tasks.unique_id(), locks, ManagerParts()});
}

}  // namespace derail
