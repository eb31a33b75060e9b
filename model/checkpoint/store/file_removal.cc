#include <algorithm>
#include <set>

#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/file_store.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {

void FileStore::make_durable(const Listing& listing, const std::vector<CheckpointInfo>& kept) {
  sync_directory(handle_, model_dir_);
  for (const CheckpointInfo& checkpoint : kept) {
    // Saving a step again commits inside its directory.
    const bool may_be_replaced =
        checkpoint.eval_mark.voids_results ||
        std::ranges::count(listing.leftovers, id_of(checkpoint), &Leftover::save) > 0;
    if (may_be_replaced) sync_directory(handle_, checkpoint.path);
  }
}

void FileStore::retire(const Listing& /*listing*/, const Removal& removal,
                       std::vector<Step>& retired) {
  retire_leftovers(removal.leftovers);
  if (!removal.expired.empty()) retire_expired(removal, retired);
  sync_directory(handle_, model_dir_);
}

void FileStore::erase() {
  remove_trees(handle_, std::exchange(folders_to_erase_, {}));
  for (const std::string& directory : std::exchange(directories_to_sync_, {})) {
    handle_.succeeds_unless(StorageCode::not_found, [&] { sync_directory(handle_, directory); });
  }
  remove_trees(handle_, std::exchange(leftovers_to_erase_, {}));
}

std::optional<std::string> FileStore::close(const Leftover& leftover) {
  const Leftover dead{leftover.is_bin() ? LeftoverKind::trash : LeftoverKind::fenced,
                      leftover.save};
  // The rename races with the writer's own, and only one of them can win.
  if (leftover != dead && !move_if_there(handle_, path_of(leftover), path_of(dead))) {
    return std::nullopt;
  }
  if (!leftover.is_bin()) {
    // A writer that has looked the directory up can still rename its manifest out of it.
    handle_.succeeds_unless(StorageCode::not_found, [&] {
      handle_.storage().file_system()->remove_file(join_path(path_of(dead), kManifestName));
      probe<"prune: a fenced save had staged its manifest">();
    });
  }
  return path_of(dead);
}

void FileStore::retire_leftovers(const std::vector<Leftover>& leftovers) {
  std::vector<SaveId> fenced;
  for (const Leftover& leftover : leftovers) {
    const auto closed = close(leftover);
    if (!closed) continue;
    leftovers_to_erase_.push_back(*closed);
    if (!leftover.is_bin()) fenced.push_back(leftover.save);
  }
  for (const SaveId& save : fenced) retire_folders_beside(save);
}

/// Saving a step again leaves a folder in its directory: the old one, or the new if it failed.
void FileStore::retire_folders_beside(const SaveId& fenced) {
  const std::string directory = path_of(fenced.step);
  const auto entry = inspect(handle_, {checkpoint_name(fenced.step), fenced.step}).entry;
  if (!entry || entry->state != EntryState::complete) return;
  const auto status = handle_.retry([&] { return handle_.storage().stat(directory); });
  if (!status || status->kind != EntryKind::directory) return;

  // Also if the folder is gone already: whoever removed it may have died before that was durable.
  directories_to_sync_.push_back(directory);
  const SaveId committed = id_of(entry->info);
  std::vector<SaveId> unused;
  for (const Entry& child : list_if_there(handle_, directory)) {
    const auto save = parse_folder_name(child.name, fenced.step);
    if (!save || child.kind != EntryKind::directory || *save == committed) continue;
    if (*save < committed || *save == fenced) unused.push_back(*save);
  }
  if (unused.empty()) return;
  probe<"prune: folder left by saving a step again">();
  // A save that is not fenced may yet commit its folder. If one just did, the manifest shows it.
  const std::vector<Leftover> running = list().leftovers;
  const std::optional<SaveId> committed_now = committed_save(fenced.step);
  if (!handle_.succeeds_unless(StorageCode::not_found,
                               [&] { sync_directory(handle_, directory); })) {
    return;
  }
  for (const SaveId& save : unused) {
    const bool may_commit = std::ranges::count(running, Leftover{LeftoverKind::saving, save}) > 0;
    if (!may_commit && committed_now != save) {
      folders_to_erase_.push_back(join_path(directory, folder_name(save)));
    }
  }
}

// A step's name can pass to a new save between the survey and the rename. So the checkpoints go
// into a bin, which any other writer closes before it commits, and are checked again once that
// exists.
void FileStore::retire_expired(const Removal& removal, std::vector<Step>& retired) {
  const auto pass_id = static_cast<std::int64_t>(handle_.env().tasks.unique_id() % 1'000'000'000);
  const std::string bin = path_of({LeftoverKind::pruning, {pass_id, -1, removal.writer}});
  // On a full disk, which is when a prune is needed most, each becomes a bin by itself.
  const bool has_bin =
      handle_.succeeds_unless(StorageCode::no_space, [&] { make_directory(handle_, bin); });
  if (has_bin) leftovers_to_erase_.push_back(bin);

  const std::vector<Leftover> leftovers = list().leftovers;
  if (removal.newest && committed_save(removal.newest->step) < id_of(*removal.newest)) return;
  for (const CheckpointInfo& checkpoint : removal.expired) {
    const bool being_saved = std::ranges::any_of(leftovers, [&](const Leftover& leftover) {
      return leftover.kind == LeftoverKind::saving && leftover.save.step == checkpoint.step &&
             leftover.save > id_of(checkpoint);
    });
    if (being_saved || committed_save(checkpoint.step) != id_of(checkpoint)) continue;
    const std::string hidden =
        has_bin ? join_path(bin, checkpoint_name(checkpoint.step))
                : path_of({LeftoverKind::trash, {checkpoint.sequence, -1, checkpoint.writer}});
    if (!move_if_there(handle_, checkpoint.path, hidden)) {
      // Another job's commit closed the bin. This may be the last pass, so it checks again itself.
      if (has_bin && !handle_.retry([&] { return handle_.storage().stat(bin); })) {
        probe<"corner: another job closed the bin">();
        return retire_expired(removal, retired);
      }
      continue;
    }
    if (!has_bin) leftovers_to_erase_.push_back(hidden);
    retired.push_back(checkpoint.step);
  }
}

}  // namespace derail
