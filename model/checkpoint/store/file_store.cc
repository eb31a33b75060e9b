#include "model/checkpoint/store/file_store.h"

#include <algorithm>

#include "model/checkpoint/store/file_ops.h"
#include "model/env/files.h"

namespace derail {
namespace {

constexpr int kMaxRereads = 4;

/// The latest manifest of a checkpoint that was copied here from an object store.
std::optional<std::string> copied_manifest(const std::vector<Entry>& entries) {
  std::optional<SaveId> latest;
  for (const Entry& entry : entries) {
    latest = std::max(latest, parse_manifest_key_name(entry.name, 0));
  }
  if (!latest) return std::nullopt;
  return manifest_key_name(*latest);
}

/// Nothing if there is no such directory. One that is someone else's to read looks empty.
std::optional<std::vector<Entry>> entries_of(RetryingStorage& handle,
                                             const std::string& directory) {
  try {
    return handle.retry([&] { return handle.storage().list(directory); });
  } catch (const StorageError& error) {
    if (error.code() == StorageCode::denied) return std::vector<Entry>();
    if (error.code() != StorageCode::not_found && error.code() != StorageCode::wrong_kind) throw;
    return std::nullopt;
  }
}

}  // namespace

std::unique_ptr<CheckpointStore> open_file_store(RetryingStorage& handle,
                                                 const std::string& model_dir) {
  return std::make_unique<FileStore>(handle, model_dir);
}

std::string FileStore::path_of(Step step) const {
  return join_path(model_dir_, checkpoint_name(step));
}

std::string FileStore::path_of(const Leftover& leftover) const {
  return join_path(model_dir_, leftover_name(leftover));
}

Listing FileStore::list() {
  Listing listing;
  std::vector<Entry> entries;
  if (!handle_.succeeds_unless(StorageCode::not_found,
                               [&] { entries = handle_.storage().list(model_dir_); })) {
    refresh_lookups(handle_, model_dir_);
    entries = list_if_there(handle_, model_dir_);
  }
  listing.candidates.reserve(entries.size());
  for (Entry& entry : entries) {
    const bool is_directory = entry.kind == EntryKind::directory;
    const auto step = step_of_name(entry.name);
    if (step && is_directory) {
      listing.candidates.push_back({std::move(entry.name), *step});
    } else if (entry.name.starts_with(kCheckpointPrefix)) {
      const char* problem = !step                              ? "its name is not model.ckpt-<step>"
                            : entry.kind == EntryKind::symlink ? "it is a symlink"
                                                               : "it is not a directory";
      listing.ignored.push_back(passed_over(join_path(model_dir_, entry.name), step.value_or(-1),
                                            EntryState::ignored, problem));
    } else if (const auto leftover = parse_leftover_name(entry.name); leftover && is_directory) {
      listing.leftovers.push_back(*leftover);
    }
  }
  std::ranges::sort(listing.candidates, {}, &Candidate::step);
  std::ranges::sort(listing.leftovers, {}, &Leftover::save);
  return listing;
}

Inspection FileStore::inspect(RetryingStorage& handle, const Candidate& candidate) const {
  const std::string directory = join_path(model_dir_, candidate.name);
  const auto find_sizes = [&](const std::string& folder, const std::vector<std::string>& names) {
    const auto statuses = handle.retry([&] {
      return handle.storage().file_system()->stat_each(join_path(directory, folder), names);
    });
    Sizes sizes;
    sizes.reserve(statuses.size());
    for (const auto& status : statuses) {
      const bool is_file = status && status->kind == EntryKind::file;
      sizes.push_back(is_file ? std::optional(status->size_bytes) : std::nullopt);
    }
    return sizes;
  };
  const auto inspect_with = [&](std::string_view manifest_name) {
    return inspect_manifest(handle, directory, join_path(directory, manifest_name), candidate.step,
                            find_sizes);
  };

  Inspection inspection = inspect_with(kManifestName);
  // Files also go missing when the checkpoint is pruned or saved again while this looks at it.
  for (int reread = 0; reread < kMaxRereads; ++reread) {
    if (!inspection.entry || inspection.entry->state != EntryState::damaged) break;
    Inspection again = inspect_with(kManifestName);
    if (again.entry && again.entry->problem == inspection.entry->problem) break;
    inspection = std::move(again);
  }
  if (inspection.entry) return inspection;

  const auto entries = entries_of(handle, directory);
  if (!entries) return {};
  inspection = inspect_with(copied_manifest(*entries).value_or(std::string(kManifestName)));
  if (!inspection.entry) {
    inspection.entry = passed_over(directory, candidate.step, EntryState::no_manifest,
                                   join_path(directory, kManifestName) + ": the file is missing");
  }
  return inspection;
}

std::optional<ManifestHead> FileStore::read_head(RetryingStorage& handle,
                                                 const Candidate& candidate) const {
  const std::string directory = join_path(model_dir_, candidate.name);
  if (auto head = read_head_at(handle, join_path(directory, kManifestName))) return head;
  const auto name = copied_manifest(entries_of(handle, directory).value_or(std::vector<Entry>()));
  if (!name) return std::nullopt;
  return read_head_at(handle, join_path(directory, *name));
}

std::optional<SaveId> FileStore::committed_save(Step step) {
  const auto head = read_head(handle_, {checkpoint_name(step), step});
  if (!head) return std::nullopt;
  return id_of(head->info);
}

History FileStore::history() {
  History history;
  Listing listing = list();
  for (int round = 0; round < kMaxRereads; ++round) {
    for (const Leftover& leftover : listing.leftovers) {
      if (!leftover.is_bin()) history.sequence = std::max(history.sequence, leftover.save.sequence);
    }
    bool read_all = true;
    for (const Candidate& candidate : listing.candidates) {
      const auto head = read_head(handle_, candidate);
      read_all = read_all && head;
      if (!head) continue;
      history.sequence = std::max(history.sequence, head->info.sequence);
      history.highest_step = std::max(history.highest_step, head->info.highest_step);
    }
    if (read_all) break;
    // One may have been pruned for a commit of another job's that the listing missed.
    Listing after = list();
    if (std::ranges::includes(listing.candidates, after.candidates, {}, &Candidate::step,
                              &Candidate::step)) {
      break;
    }
    listing = std::move(after);
  }
  has_history_ = history.sequence > 0;
  return history;
}

}  // namespace derail
