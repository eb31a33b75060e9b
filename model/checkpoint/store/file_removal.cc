#include <algorithm>
#include <iterator>
#include <set>

#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/file_store.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::size_t kSweepsPerHelper = 32;

Leftover trash_of(const SaveId& save) {
  return {LeftoverKind::trash, {save.sequence, -1, save.writer}};
}

void remove_if_empty(RetryingStorage& handle, const std::string& directory) {
  handle.succeeds_unless(StorageCode::not_empty, [&] {
    handle.succeeds_unless(StorageCode::not_found,
                           [&] { handle.storage().file_system()->remove_directory(directory); });
  });
}

}  // namespace

void FileStore::make_durable() {
  // A commit into a step's directory keeps its staging directory until a pass has synced that.
  // It is renamed once at most, so two listings cannot both miss it.
  std::set<Step> steps;
  for (const Listing& listing : {list(), list()}) {
    for (const auto& [kind, save] : listing.leftovers) {
      if (kind <= LeftoverKind::fenced && !listing.of(save.step).name.empty())
        steps.insert(save.step);
    }
  }
  for (const Step step : steps) sync_if_there(handle_, path_of(step));
  sync_directory(handle_, model_dir_);
}

void FileStore::retire(const Listing& /*listing*/, const Removal& removal,
                       std::vector<Step>& retired) {
  std::vector<SaveId> superseded;
  for (const Leftover& leftover : removal.leftovers) {
    const SaveId& save = leftover.save;
    if (leftover.is_bin()) {
      to_erase_.push_back(leftover);
    } else if (leftover.kind == LeftoverKind::retired) {
      dead_[save.step].push_back(leftover);
    } else if (leftover.kind == LeftoverKind::superseded) {
      if (try_step(save.step, [&] { take_manifest(save); })) superseded.push_back(save);
    } else {
      try_step(save.step, [&] {
        if (fence(leftover)) dead_[save.step].push_back({LeftoverKind::fenced, save});
      });
    }
  }
  // If another pass has taken the save that counted, a superseded one was the last of its step.
  std::set<Step> emptied;
  if (!superseded.empty()) {
    // These go first, or removing the save that counts would bring one of them back.
    probe<"prune: a step was saved again">();
    sync_directory(handle_, model_dir_);
    // One whose manifest was replaced has none to leave as a mark, so it cannot wait.
    for (const SaveId& save : superseded) {
      try_step(save.step, [&] {
        const Sweepings found = sweep(handle_, {{LeftoverKind::superseded, save}});
        std::ranges::copy(found.erasable, std::back_inserter(to_erase_));
        if (found.has_checkpoint) return;
        probe<"corner: a superseded save was the last of its step">();
        emptied.insert(save.step);
      });
    }
  }
  for (const CheckpointInfo& checkpoint : removal.expired) {
    try_step(checkpoint.step, [&] {
      if (!take_manifest(id_of(checkpoint))) return;
      retired.push_back(checkpoint.step);
      emptied.erase(checkpoint.step);
    });
  }
  retired.insert(retired.end(), emptied.begin(), emptied.end());
  sync_directory(handle_, model_dir_);
}

void FileStore::erase() {
  struct Swept {
    std::vector<Leftover> dead;
    std::vector<Leftover> erasable;
    std::exception_ptr failure;
  };
  std::vector<Swept> steps;
  for (auto& [step, dead] : std::exchange(dead_, {})) {
    if (!stuck_.contains(step)) steps.push_back({std::move(dead)});
  }
  handle_.share_out(steps.size(), kSweepsPerHelper, [&](RetryingStorage& own, std::size_t index) {
    try {
      steps[index].erasable = sweep(own, steps[index].dead).erasable;
    } catch (const Error&) {
      steps[index].failure = std::current_exception();
    }
  });
  // The marks must last until the folders have left for good.
  if (!steps.empty()) sync_directory(handle_, model_dir_);

  for (const Swept& step : steps) {
    if (step.failure) stuck_.emplace(step.dead.front().save.step, step.failure);
    to_erase_.insert(to_erase_.end(), step.erasable.begin(), step.erasable.end());
  }
  std::set<std::string> directories;
  for (const Leftover& leftover : std::exchange(to_erase_, {})) {
    const bool is_mark = leftover.kind == LeftoverKind::retired;
    if (!is_mark || try_step(leftover.save.step, [&] { move_to_trash(leftover); })) {
      directories.insert(path_of(is_mark ? trash_of(leftover.save) : leftover));
    }
  }
  remove_trees(handle_, {directories.begin(), directories.end()});
  if (!stuck_.empty()) std::rethrow_exception(std::exchange(stuck_, {}).begin()->second);
}

/// Does nothing more at a step once something has failed there.
bool FileStore::try_step(Step step, const std::function<void()>& work) {
  if (stuck_.contains(step)) return false;
  try {
    work();
    return true;
  } catch (const Error&) {
    stuck_.emplace(step, std::current_exception());
    return false;
  }
}

/// A reader may have it open, and an NFS client would then leave a name of its own in its place.
void FileStore::move_to_trash(const Leftover& mark) {
  probe<"prune: a mark goes into the trash">();
  const std::string trash = path_of(trash_of(mark.save));
  const auto move = [&] {
    return move_if_there(handle_, path_of(mark), join_path(trash, manifest_name(mark.save)));
  };
  if (move()) return;
  // An earlier pass, or another job's, may have deleted the trash already.
  make_directory(handle_, trash);
  move();
}

/// Keeps a save from committing, if it has not yet. Returns false if its staging directory is gone.
bool FileStore::fence(const Leftover& staging) {
  const Leftover fenced{LeftoverKind::fenced, staging.save};
  const std::string path = path_of(fenced);
  // This races with the writer's own rename of the directory, and only one of them can win.
  if (staging != fenced && !move_if_there(handle_, path_of(staging), path)) return false;
  // A writer that has looked the directory up can still rename what is in it.
  for (const Entry& entry : list_if_there(handle_, path)) {
    if (entry.kind == EntryKind::directory) continue;
    probe<"prune: a fenced save had staged its manifest">();
    remove_entries(handle_, path, {entry});
  }
  const Leftover trash = trash_of(staging.save);
  if (move_if_there(handle_, join_path(path, folder_name(staging.save)), path_of(trash))) {
    to_erase_.push_back(trash);
  }
  return true;
}

/// Makes a save invisible, and leaves its manifest in the model directory as the mark of that.
/// Returns whether it is gone. After a lost reply, nothing may show which of two passes took it.
bool FileStore::take_manifest(const SaveId& save) {
  const Leftover mark{LeftoverKind::retired, save};
  const std::string directory = path_of(save.step);
  const auto take = [&](const std::string& name) {
    return move_if_there(handle_, join_path(directory, name), path_of(mark));
  };
  if (!take(manifest_name(save))) {
    const StepNames names = names_in(handle_, save.step);
    if (!names.of(save).has_manifest()) return !names.has_unreadable_manifest;
    if (!take(names.manifest_of(save))) return true;
  }
  dead_[save.step].push_back(mark);
  return true;
}

/// Moves to the trash the folders of those of `dead`, saves of one step, that have no manifest, and
/// removes the step's directory if they were the last.
FileStore::Sweepings FileStore::sweep(RetryingStorage& handle,
                                      const std::vector<Leftover>& dead) const {
  const Step step = dead.front().save.step;
  const std::string directory = path_of(step);
  const bool exists = kind_of(handle, directory) == EntryKind::directory;
  StepNames names = exists ? names_in(handle, step) : StepNames();
  std::set<SaveId> committed;
  std::set<SaveId> folders;
  for (const auto& [save, found] : names.saves) {
    const bool may_have_manifest =
        names.has_unreadable_manifest &&
        std::ranges::count(dead, Leftover{LeftoverKind::retired, save}) == 0;
    if (found.has_manifest() || may_have_manifest) committed.insert(save);
    if (found.has_data) folders.insert(save);
    if (found.manifest == ManifestState::fence) names.others[manifest_name(save)] = EntryKind::file;
  }

  std::vector<Leftover> erasable;
  std::set<SaveId> unused;
  bool was_checkpoint = false;
  for (const Leftover& leftover : dead) {
    if (committed.contains(leftover.save)) {
      // Its commit came before the fence. The next pass needs a lead to a save that it superseded.
      if (committed.size() > 1) continue;
      sync_if_there(handle, directory);
    } else if (folders.contains(leftover.save)) {
      unused.insert(leftover.save);
      if (leftover.kind != LeftoverKind::retired) {
        // Another pass may have taken its manifest only just now.
        probe<"prune: a folder has no manifest, and no mark that is durable">();
        sync_if_there(handle, directory);
      }
    }
    // The folder may be a symlink, which goes with the other entries.
    was_checkpoint |=
        leftover.kind == LeftoverKind::retired &&
        (unused.contains(leftover.save) || names.others.contains(folder_name(leftover.save)));
    if (leftover.kind != LeftoverKind::superseded) erasable.push_back(leftover);
  }
  const bool is_last = exists && committed.empty() && unused == folders;
  std::exception_ptr failure;
  if (is_last && was_checkpoint && !names.others.empty()) {
    // Before the folder, or a save of this step would take the directory for another tool's.
    std::vector<Entry> others;
    for (const auto& [name, kind] : names.others) others.push_back({name, kind});
    try {
      remove_entries(handle, directory, others);
    } catch (const StorageError& error) {
      // What we may never delete is no reason to keep the data.
      if (error.code() != StorageCode::denied) throw;
      failure = std::current_exception();
    }
    sync_if_there(handle, directory);
  }
  for (const SaveId& save : unused) {
    move_if_there(handle, join_path(directory, folder_name(save)), path_of(trash_of(save)));
    erasable.push_back(trash_of(save));
  }
  if (failure) std::rethrow_exception(failure);
  // Also beside another save, which another pass may have removed since the listing.
  if (exists && (committed.empty() || !unused.empty())) remove_if_empty(handle, directory);
  return {std::move(erasable), !committed.empty()};
}

}  // namespace derail
