#include "props/suites/checkpoint/history.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/env/probe.h"
#include "props/suites/checkpoint/invariants.h"

namespace derail::props {
namespace {

constexpr std::string_view kEvalFile = "train_eval_result_v2.txt";

}  // namespace

History::History(Run& run, std::string model_dir)
    : run_(run),
      model_dir_(std::move(model_dir)),
      storage_(run.world().disk().inspect()),
      states_{{.evals = std::make_shared<EvalFile>()}} {}

void History::save_begins(SaveNumber save, int job, Step step, std::size_t least_files) {
  saves_.try_emplace(save, Save{{save, step, job, tick()}, least_files});
}

std::string History::directory_of(Step step) const {
  return join_path(model_dir_, fmt::format("model.ckpt-{}", step));
}

std::string History::eval_path() const { return join_path(model_dir_, kEvalFile); }

std::string_view History::entry_of(std::string_view path) const {
  if (!path.starts_with(model_dir_)) return {};
  path.remove_prefix(model_dir_.size());
  if (!model_dir_.ends_with('/') && !path.starts_with('/')) return {};
  path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
  return path.substr(0, path.find('/'));
}

std::set<Step> History::steps_in(Storage& storage) const {
  std::set<Step> steps;
  for (const Entry& entry : entries_of(storage, model_dir_)) {
    const std::optional<Step> step = step_in_name(entry.name);
    if (step && entry.kind == EntryKind::directory) steps.insert(*step);
  }
  return steps;
}

Difference History::observe(const sim::Change& change) {
  Difference difference;
  if (change.kind == sim::ChangeKind::sync) return difference;
  has_rot_ |= run_.excuse(Excuse::bit_rot, change.kind == sim::ChangeKind::rot);
  has_dropped_eval_lines_ |= change.kind == sim::ChangeKind::drop && change.path == eval_path();
  std::set<Step> steps;
  bool touches_evals = change.kind == sim::ChangeKind::power_loss;
  if (change.kind == sim::ChangeKind::power_loss || change.kind == sim::ChangeKind::rot) {
    steps = steps_in(*storage_);
    for (const SaveNumber save : visible_) steps.insert(saves_.at(save).commit.step);
  }
  for (const std::string_view path : {change.path, change.new_path}) {
    const std::string_view entry = entry_of(path);
    if (const auto step = step_in_name(entry)) steps.insert(*step);
    touches_evals |= entry == kEvalFile;
  }
  for (const Step step : steps) {
    reread(step, change, difference);
    if (change.kind == sim::ChangeKind::remove && !has_rot_) check_late_puts(step);
  }

  std::shared_ptr<const EvalFile> evals = current().evals;
  if (touches_evals) {
    std::string text = bytes_of(*storage_, eval_path()).value_or("");
    difference.evals_changed = text != evals->text;
    if (difference.evals_changed) {
      const bool for_want_of_fsync =
          change.kind == sim::ChangeKind::power_loss && !has_dropped_eval_lines_;
      evals = std::make_shared<EvalFile>(
          evals->followed_by(std::move(text), tick(), for_want_of_fsync));
    }
  }
  if (difference.empty()) return difference;
  states_.push_back(
      {tick(), one_per_step(visible_), std::move(evals), visible_, run_.world().scheduler().now()});
  return difference;
}

std::string History::flaw_of(const StoredCheckpoint& stored, Step step) const {
  if (!stored.flaw.empty()) return stored.flaw;
  const auto save = saves_.find(stored.save);
  if (save == saves_.end() || save->second.commit.step != step) return "no save wrote it";
  // The manifest and the dataloader state are the manager's own.
  if (stored.paths.size() < save->second.least_files + 2) return "it leaves out a rank's file";
  const bool changed = save->second.commit.appeared != 0 && save->second.digest != stored.digest;
  return changed ? "its bytes are not those that were committed" : "";
}

/// Rot in a step's latest save hides the step. Rot in an earlier one does not.
std::vector<StoredCheckpoint> History::read_unless_rotten(const std::string& directory) {
  std::vector<StoredCheckpoint> all = reader_.read(*storage_, directory);
  const auto has_rotted = [&](const std::string& path) {
    return run_.world().disk().has_rotted(path);
  };
  if (all.empty() || !has_rot_ || !has_rotted(directory)) return all;
  StoredCheckpoint& latest = *std::ranges::max_element(all, {}, [](const StoredCheckpoint& stored) {
    return std::pair(stored.paths.front().size(), stored.paths.front());
  });
  if (std::ranges::any_of(latest.paths, has_rotted)) return {};
  probe<"corner: a whole save lies beside a rotten one">();
  return {std::move(latest)};
}

void History::reread(Step step, const sim::Change& change, Difference& difference) {
  const std::string directory = directory_of(step);
  std::set<SaveNumber> found;
  for (const StoredCheckpoint& stored : read_unless_rotten(directory)) {
    const std::string flaw = flaw_of(stored, step);
    const bool overwrote = change.kind == sim::ChangeKind::write &&
                           std::ranges::count(stored.paths, change.path) > 0 &&
                           std::ranges::any_of(visible_, [&](SaveNumber save) {
                             const auto& paths = saves_.at(save).paths;
                             return std::ranges::find(paths, change.path) != paths.end();
                           });
    run_.check(kCommittedNeverChanges, !overwrote || flaw.empty(), [&] {
      return fmt::format("{} writes to {}, a file of a visible checkpoint", change.caller.task,
                         change.path);
    });
    const std::string& manifest = stored.paths.front();
    if (storage_->object_store() != nullptr && change.path == manifest && stored.is_remnant) {
      orphans_.insert(manifest);
    }
    if (!flaw.empty() && (passed_over_.contains(step) || has_rot_)) continue;
    if (run_.excuse(Excuse::late_manifest, stored.is_remnant && orphans_.contains(manifest))) {
      continue;
    }
    const bool whole = run_.check(kNoPartialCheckpoint, flaw.empty(), [&] {
      return fmt::format("model.ckpt-{} has a manifest, but {}", step, flaw);
    });
    if (!whole) continue;
    Save& save = saves_.at(stored.save);
    if (save.commit.appeared == 0) {
      add_commit(save, stored);
      // A save that writes over another's files has no manifest of its own yet.
      if (!has_rot_ && !overwrote) check_order(save.commit);
    }
    found.insert(stored.save);
    if (visible_.insert(stored.save).second) difference.appeared.push_back(save.commit);
  }
  std::erase_if(visible_, [&](SaveNumber save) {
    const Commit& commit = saves_.at(save).commit;
    if (commit.step != step || found.contains(save)) return false;
    if (change.kind == sim::ChangeKind::power_loss) undone_.insert(save);
    difference.vanished.push_back(commit);
    return true;
  });
}

void History::check_late_puts(Step step) {
  const std::string directory = directory_of(step);
  for (const auto& view : run_.world().disk().after_late_puts(directory + "/manifest-")) {
    for (const StoredCheckpoint& stored : reader_.read(*view, directory)) {
      const std::string flaw = flaw_of(stored, step);
      run_.check(kNoPartialCheckpoint, flaw.empty() || stored.is_remnant, [&] {
        return fmt::format(
            "if a put that timed out landed now, model.ckpt-{} would have a manifest, but {}", step,
            flaw);
      });
    }
  }
}

void History::add_commit(Save& save, const StoredCheckpoint& stored) {
  Commit& commit = save.commit;
  for (const auto& [id, earlier] : saves_) {
    if (earlier.commit.appeared == 0 || earlier.commit.step < commit.step) continue;
    // Below a step that has been committed, the manager cannot know that this one never was.
    const bool certain = earlier.commit.step == commit.step && !undone_.contains(id) &&
                         surely_before(earlier.commit, {.began = commit.began});
    commit.again = std::max(commit.again, certain ? Answer::yes : Answer::either);
  }
  for (const EvalRecord& record : current().evals->records) {
    commit.highest_evaluated = std::max(commit.highest_evaluated, record.step);
  }
  commit.appeared = tick();
  commit.name = stored.name;
  save.digest = stored.digest;
  save.paths = stored.paths;
}

// Also against saves that are gone, since each went only for a later one.
void History::check_order(const Commit& commit) {
  for (const auto& [id, save] : saves_) {
    const Commit& earlier = save.commit;
    if (earlier.appeared == 0 || undone_.contains(id) || !surely_before(earlier, commit)) continue;
    run_.check(kSavesAreOrdered, earlier.name < commit.name, [&] {
      return fmt::format(
          "step {} commits with sequence number {}, but step {} had committed before it, with {}",
          commit.step, commit.name.sequence, earlier.step, earlier.name.sequence);
    });
  }
}

std::vector<Commit> History::one_per_step(const std::set<SaveNumber>& saves) const {
  std::vector<Commit> commits;
  for (const SaveNumber save : saves) {
    const Commit& commit = saves_.at(save).commit;
    const auto same = std::ranges::find(commits, commit.step, &Commit::step);
    if (same == commits.end()) {
      commits.push_back(commit);
    } else if (surely_before(*same, commit)) {
      *same = commit;
    } else if (!surely_before(commit, *same)) {
      // The two overlapped, so a result may be of either, and the entry spans both.
      *same = {commit.save,
               commit.step,
               -1,
               std::min(same->began, commit.began),
               std::max(same->appeared, commit.appeared),
               Answer::either,
               -1,
               std::max(same->name, commit.name)};
    }
  }
  return commits;
}

std::vector<Commit> History::commits_after_loss(const Keeps& keeps, std::string_view loss_name) {
  const std::unique_ptr<Storage> view = run_.world().disk().after_power_loss(keeps);
  std::set<SaveNumber> whole;
  for (const Step step : steps_in(*view)) {
    for (const StoredCheckpoint& stored : reader_.read(*view, directory_of(step))) {
      const std::string flaw = flaw_of(stored, step);
      if (flaw.empty() && commit_of(stored.save) != nullptr) whole.insert(stored.save);
      if (loss_name.empty() || has_rot_ || passed_over_.contains(step)) continue;
      run_.check(kNoPartialCheckpoint, flaw.empty(), [&] {
        return fmt::format("after {}, model.ckpt-{} would have a manifest, but {}{}", loss_name,
                           step, flaw, not_synced(keeps));
      });
    }
  }
  return one_per_step(whole);
}

EvalFile History::evals_after_loss() {
  const sim::Disk& disk = run_.world().disk();
  if (disk.all_durable()) return *current().evals;
  std::string text = bytes_of(*disk.after_power_loss(), eval_path()).value_or("");
  return current().evals->followed_by(std::move(text), tick(), !has_dropped_eval_lines_);
}

std::string History::not_synced(const Keeps& keeps) const {
  std::string lines;
  for (const std::string& loss : run_.world().disk().name_losses(keeps)) {
    lines += "\nnot synced: " + loss;
  }
  return lines;
}

std::span<const History::State> History::states_since(Moment moment) const {
  return {std::ranges::upper_bound(states_, moment, {}, &State::since) - 1, states_.end()};
}

std::span<const History::State> History::states_since(Moment moment, Duration time) const {
  auto first = std::ranges::upper_bound(states_, moment, {}, &State::since) - 1;
  while (first != states_.begin() && first->time > time) --first;
  return {first, states_.end()};
}

std::vector<Commit> History::commits_throughout(Moment moment) const {
  std::vector<Commit> commits = current().commits;
  for (const State& state : states_since(moment)) {
    std::erase_if(commits, [&](const Commit& commit) {
      return std::ranges::count(state.commits, commit.appeared, &Commit::appeared) == 0;
    });
  }
  return commits;
}

const Commit* History::commit_of(SaveNumber save) const {
  const auto found = saves_.find(save);
  const bool appeared = found != saves_.end() && found->second.commit.appeared != 0;
  return appeared ? &found->second.commit : nullptr;
}

SaveNumber History::save_named(const SaveName& name) const {
  // One that a power loss has undone leaves its sequence number free, but its writer is dead.
  const auto found = std::ranges::find_if(saves_, [&](const auto& save) {
    return save.second.commit.appeared != 0 && save.second.commit.name == name;
  });
  return found == saves_.end() ? -1 : found->first;
}

bool History::has_manifest_of(SaveNumber save) const {
  const auto status = storage_->stat(saves_.at(save).paths.front());
  return status && status->size_bytes > kFence.size();
}

bool History::has_notice(Step step) const {
  return std::ranges::any_of(entries_of(*storage_, directory_of(step)),
                             [](const Entry& entry) { return entry.name.starts_with("pruning-"); });
}

bool History::was_attempted(Step step) const {
  return std::ranges::any_of(saves_,
                             [&](const auto& save) { return save.second.commit.step == step; });
}

std::set<std::string> History::paths() const {
  std::set<std::string> all;
  for (const SaveNumber save : visible_) {
    all.insert(saves_.at(save).paths.front());
    const std::string folder = parent_path(saves_.at(save).paths.back());
    all.insert(folder);
    // One that is needed again keeps the notice of a pass that was cut short.
    constexpr std::string_view kFolderPrefix = "save-";
    all.insert(join_path(parent_path(folder),
                         "pruning-" + base_name(folder).substr(kFolderPrefix.size())));
  }
  return all;
}

std::string steps_of(std::vector<Commit> commits) {
  std::ranges::sort(commits, {}, &Commit::name);
  std::vector<Step> steps;
  for (const Commit& commit : commits) steps.push_back(commit.step);
  return fmt::format("{{{}}}", fmt::join(steps, ", "));
}

}  // namespace derail::props
