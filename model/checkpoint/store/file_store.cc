#include "model/checkpoint/store/file_store.h"

#include <algorithm>

#include "model/checkpoint/store/file_ops.h"
#include "model/env/files.h"

namespace derail {
namespace {

/// Nothing if there is no such directory.
std::optional<StepNames> list_step(RetryingStorage& handle, const std::string& directory,
                                   Step step) {
  std::vector<Entry> entries;
  StepNames names;
  try {
    entries = handle.retry([&] { return handle.storage().list(directory); });
  } catch (const StorageError& error) {
    if (!is_out_of_reach(error)) throw;
    if (error.code() != StorageCode::denied) return std::nullopt;
    // Whoever opens that name learns whether the directory is closed to us altogether.
    entries = {{names.manifest_of({})}};
  }
  for (Entry& entry : entries) {
    if (const auto save = parse_manifest_name(entry.name, step)) {
      names.saves[*save].manifest = ManifestState::named;
    } else if (const auto folder = parse_folder_name(entry.name, step);
               folder && entry.kind == EntryKind::directory) {
      names.saves[*folder].has_data = true;
    } else {
      names.others.emplace(std::move(entry.name), entry.kind);
    }
  }
  // Fences come with a copy of a bucket.
  for (auto& [save, found] : names.saves) {
    if (found.has_data) continue;
    const std::string path = join_path(directory, manifest_name(save));
    const auto status = handle.retry([&] { return handle.storage().stat(path); });
    if (status && status->size_bytes == kFence.size()) found.manifest = ManifestState::fence;
  }
  read_plain_manifest(handle, directory, step, names);
  return names;
}

/// Whether a directory with no manifest is nobody's that we know. A folder of ours has a staging
/// directory, perhaps a fenced one, a manifest and a mark, in that order, and then it is gone. Each
/// look that misses one shows that its time is over, so looks in the same order cannot miss all.
bool is_unclaimed(RetryingStorage& handle, const std::string& directory,
                  const Candidate& candidate) {
  const StepNames& names = candidate.names;
  const auto is_unchanged = [&] { return list_step(handle, directory, candidate.step) == names; };
  const std::optional<Step> step = step_of_name(candidate.name);
  if (!step || (names.saves.empty() && names != StepNames())) return is_unchanged();
  const auto has_no_leftover = [&] {
    return std::ranges::none_of(
        list_if_there(handle, parent_path(directory)), [&](const Entry& entry) {
          const auto leftover = parse_leftover_name(entry.name);
          if (!leftover || leftover->save.step != step) return false;
          return names.saves.empty() ||
                 names.of({leftover->save.sequence, candidate.step, leftover->save.writer})
                     .has_data;
        });
  };
  // NOLINTNEXTLINE(misc-redundant-expression): each call lists again.
  return has_no_leftover() && has_no_leftover() && is_unchanged() && has_no_leftover() &&
         is_unchanged();
}

}  // namespace

StepNames FileStore::names_in(RetryingStorage& handle, Step step) const {
  return list_step(handle, path_of(step), step).value_or(StepNames());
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
    } else if (const auto leftover = parse_leftover_name(entry.name)) {
      const bool is_mark = leftover->kind == LeftoverKind::retired;
      if (leftover->kind != LeftoverKind::superseded && is_directory != is_mark) {
        listing.leftovers.push_back(*leftover);
        if (leftover->is_bin()) continue;
        listing.highest_sequence = std::max(listing.highest_sequence, leftover->save.sequence);
      }
    }
  }
  std::ranges::sort(listing.candidates, {}, &Candidate::step);
  std::ranges::sort(listing.leftovers, {}, &Leftover::save);
  return listing;
}

void FileStore::look_into(RetryingStorage& handle, Candidate& candidate) const {
  candidate.names = list_step(handle, join_path(model_dir_, candidate.name), candidate.step)
                        .value_or(StepNames());
}

Candidate FileStore::look_up(const std::string& name, Step step) {
  Candidate candidate{name, step};
  look_into(handle_, candidate);
  return candidate;
}

Inspection FileStore::inspect(RetryingStorage& handle, const Candidate& candidate) const {
  const std::string directory = join_path(model_dir_, candidate.name);
  const StepNames& names = candidate.names;
  const std::optional<SaveId> latest = names.latest();
  const auto find_sizes = [&](const std::string& folder, const std::vector<std::string>& files) {
    const auto statuses = handle.retry([&] {
      return handle.storage().file_system()->stat_each(join_path(directory, folder), files);
    });
    Sizes sizes;
    sizes.reserve(statuses.size());
    for (const auto& status : statuses) {
      const bool is_file = status && status->kind == EntryKind::file;
      sizes.push_back(is_file ? std::optional(status->size_bytes) : std::nullopt);
    }
    return sizes;
  };
  Inspection found;
  if (latest || names.has_unreadable_manifest) {
    found = inspect_manifest(handle, directory, join_path(directory, names.manifest_of(latest)),
                             candidate.step, find_sizes);
  }
  if (!found.entry) {
    const auto is_fence = [](const auto& save) {
      return save.second.manifest == ManifestState::fence;
    };
    const bool has_only_fences =
        !names.saves.empty() && names.others.empty() && std::ranges::all_of(names.saves, is_fence);
    if (has_only_fences || !is_unclaimed(handle, directory, candidate)) return {};
    return {.entry = without_manifest(directory, candidate.step), .is_empty = names == StepNames()};
  }
  if (!latest) return found;
  if (found.manifest_text == kFence) {
    Candidate rest = candidate;
    rest.names.saves.erase(*latest);
    return inspect(handle, rest);
  }
  if (found.entry->state != EntryState::complete) {
    // A missing file is damage only if the save still has its manifest afterwards.
    const auto now = list_step(handle, directory, candidate.step);
    return now && (now->of(*latest).has_manifest() || now->has_unreadable_manifest) ? found
                                                                                    : Inspection();
  }
  for (const auto& [save, other] : names.saves) {
    if (save < *latest && other.manifest >= ManifestState::replaced) {
      found.leftovers.push_back({LeftoverKind::superseded, save});
    }
  }
  return found;
}

}  // namespace derail
