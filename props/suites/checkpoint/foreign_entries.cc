#include "props/suites/checkpoint/foreign_entries.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "model/checkpoint/manager.h"
#include "model/env/files.h"
#include "props/suites/checkpoint/invariants.h"

namespace derail::props::checkpoint {
namespace {

/// Where a manager moves an entry that has the name which a save needs.
constexpr std::string_view kSetAside = "set-aside-";
constexpr std::array<Step, 3> kSampleSteps{1, 2, 3};

/// Files and symlinks under `directory`; empty directories too, with a '/' at the end.
void collect_paths(Storage& storage, const std::string& directory,
                   std::vector<std::string>& paths) {
  for (const Entry& entry : entries_of(storage, directory)) {
    const std::string path = join_path(directory, entry.name);
    const std::size_t before = paths.size();
    if (entry.kind == EntryKind::directory) collect_paths(storage, path, paths);
    if (paths.size() > before) continue;
    paths.push_back(entry.kind == EntryKind::directory ? path + '/' : path);
  }
}

using Files = std::map<std::string, std::string>;

/// The files of a model directory "sample" that the reference has written.
Files save_samples(sim::Profile profile) {
  sim::World world(1, profile);
  world.scheduler().use_fibers();
  world.start_ranks(1, [](const Env& env) {
    CheckpointManager manager(env, {.model_dir = "sample"});
    for (const Step step : kSampleSteps) {
      manager.save(step, [](CheckpointWriter& out) { out.write_file("rank-0", "a sample"); });
    }
  });
  world.run();
  const std::unique_ptr<Storage> storage = world.disk().inspect();
  std::vector<std::string> paths;
  collect_paths(*storage, "sample", paths);
  Files files;
  for (const std::string& path : paths) files[path] = bytes_of(*storage, path).value_or("");
  return files;
}

const Files& samples_for(sim::Profile profile) {
  if (profile == sim::Profile::object) {
    static const Files objects = save_samples(profile);
    return objects;
  }
  static const Files files = save_samples(sim::Profile::posix);
  return files;
}

std::string beside(const std::string& model_dir, std::string_view name) {
  const std::string parent = parent_path(model_dir);
  return parent == "." ? std::string(name) : join_path(parent, name);
}

}  // namespace

ForeignEntries::ForeignEntries(Run& run, const Workload& workload, History& history)
    : run_(run), history_(history), storage_(run.world().disk().inspect()) {
  ops_interrupt_ = std::ranges::any_of(workload.ops, [](const Op& op) {
    return op.ends_job() || op.verb == Verb::pin || op.actor == Actor::other_job;
  });
  for (const ForeignEntry& other : workload.others) {
    if (const auto step = step_in_name(other.name)) history.pass_over(*step);
    plant(other.name.starts_with("../") ? beside(workload.model_dir, other.name.substr(3))
                                        : join_path(workload.model_dir, other.name),
          other.kind);
  }
}

void ForeignEntries::plant(const std::string& path, ForeignEntryKind kind) {
  switch (kind) {
    case ForeignEntryKind::file:
      plant_file(path, "notes");
      break;
    case ForeignEntryKind::directory:
      plant_file(join_path(path, "model/weights.bin"), "another tool's");
      break;
    case ForeignEntryKind::checkpoint:
      plant_checkpoint(path, kSampleSteps.front());
      break;
    case ForeignEntryKind::model_dir:
      for (const Step step : kSampleSteps) {
        plant_checkpoint(join_path(path, fmt::format("model.ckpt-{}", step)), step);
      }
      break;
    case ForeignEntryKind::symlink:
      if (storage_->file_system() == nullptr) break;
      const std::string target = "/.linked/" + base_name(path);
      plant_checkpoint(target, kSampleSteps.front());
      run_.world().disk().plant_symlink(path, target);
      planted_[path] = std::nullopt;
  }
}

void ForeignEntries::plant_file(const std::string& path, const std::string& bytes) {
  run_.world().disk().plant_file(path, bytes);
  planted_[path] = bytes;
}

void ForeignEntries::plant_checkpoint(const std::string& path, Step step) {
  const std::string prefix = fmt::format("sample/model.ckpt-{}/", step);
  for (const auto& [name, bytes] : samples_for(run_.world().profile())) {
    if (name.starts_with(prefix)) plant_file(join_path(path, name.substr(prefix.size())), bytes);
  }
}

bool ForeignEntries::holds(const std::string& path, const std::optional<std::string>& bytes) const {
  if (bytes) return bytes_of(*storage_, path) == bytes || run_.world().disk().has_rotted(path);
  const auto status = storage_->stat(path);
  return status && status->kind == EntryKind::symlink;
}

void ForeignEntries::check_untouched() {
  const std::string inside = join_path(history_.model_dir(), "");
  for (const auto& [path, bytes] : planted_) {
    const auto is_set_aside = [&] {
      if (!path.starts_with(inside)) return false;
      const std::size_t slash = std::min(path.find('/', inside.size()), path.size());
      const auto step = step_in_name(path.substr(inside.size(), slash - inside.size()));
      return step && history_.was_attempted(*step) &&
             std::ranges::any_of(entries_of(*storage_, inside), [&](const Entry& entry) {
               return entry.name.starts_with(kSetAside) &&
                      holds(inside + entry.name + path.substr(slash), bytes);
             });
    };
    run_.check(kOthersAreUntouched, holds(path, bytes) || is_set_aside(), [&] {
      return fmt::format("{} is gone or changed, and was no checkpoint of {}", path,
                         history_.model_dir());
    });
  }
}

bool ForeignEntries::is_lasting_fence(const std::string& path) const {
  const bool has_cause = ops_interrupt_ || !run_.world().faults().strikes().empty();
  return run_.excuse(Excuse::lasting_fence, has_cause && bytes_of(*storage_, path) == kFence);
}

std::string ForeignEntries::find_leftover() const {
  std::vector<std::string> paths;
  collect_paths(*storage_, history_.model_dir(), paths);
  const std::set<std::string> needed = history_.paths();
  const std::string set_aside = join_path(history_.model_dir(), kSetAside);
  const std::string generation = join_path(history_.model_dir(), ".derail-generation");
  const auto found = std::ranges::find_if(paths, [&](const std::string& path) {
    return !needed.contains(path) && !needed.contains(parent_path(path)) &&
           !planted_.contains(path) && path != history_.eval_path() && path != generation &&
           !path.starts_with(set_aside) && !is_lasting_fence(path);
  });
  return found == paths.end() ? "" : *found;
}

void ForeignEntries::check_no_leftovers() {
  const std::string leftover = find_leftover();
  run_.check(kLeftoversAreRemoved, leftover.empty(),
             [&] { return fmt::format("{} is left, and belongs to no checkpoint", leftover); });
}

}  // namespace derail::props::checkpoint
