#include <fmt/format.h>

#include <algorithm>
#include <iterator>

#include "model/checkpoint/store/key_store.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::size_t kFencesPerHelper = 16;

const Candidate& candidate_of(const Listing& listing, Step step) {
  static const Candidate none;
  const auto found = std::ranges::lower_bound(listing.candidates, step, {}, &Candidate::step);
  return found != listing.candidates.end() && found->step == step ? *found : none;
}

/// Whether `key` now holds `bytes`, by this call or an earlier one like it.
bool put_first(RetryingStorage& handle, const std::string& key, std::string_view bytes) {
  ObjectStore& objects = *handle.storage().object_store();
  if (handle.succeeds_unless(StorageCode::already_exists,
                             [&] { objects.put_if_absent(key, bytes); })) {
    return true;
  }
  probe<"commit: a conditional put found its key taken">();
  std::string found;
  handle.succeeds_unless(StorageCode::not_found,
                         [&] { found = read_file(objects, key, kMaxManifestBytes); });
  return found == bytes;
}

/// If some keys fail, narrows `keys` to those and throws.
void remove_once(ObjectStore& objects, std::span<std::string>& keys) {
  std::vector<KeyFailure> failures = objects.remove_keys(keys);
  if (failures.empty()) return;
  probe<"prune: a batch delete failed for some keys">();
  keys = keys.first(std::min(failures.size(), keys.size()));
  for (std::size_t index = 0; index < keys.size(); ++index) {
    keys[index] = std::move(failures[index].key);
  }
  // A store's internal error for one key is worth another try.
  const StorageCode code = failures.front().code;
  throw StorageError(code == StorageCode::io ? StorageCode::busy : code, "delete", keys.front(),
                     code == StorageCode::io ? "the store failed to delete it" : "");
}

/// Fails as timed_out if any attempt did, since that one may still land.
void remove_batch(RetryingStorage& handle, std::span<std::string> keys) {
  bool timed_out = false;
  for (Backoff pauses = handle.backoff();;) {
    try {
      remove_once(*handle.storage().object_store(), keys);
      return;
    } catch (const StorageError& error) {
      timed_out = timed_out || error.code() == StorageCode::timed_out;
      if (error.transient() && pauses.pause()) continue;
      if (!timed_out || error.code() == StorageCode::timed_out) throw;
      throw StorageError(StorageCode::timed_out, "delete", keys.front(),
                         fmt::format("timed out, and then: {}", error.what()));
    }
  }
}

}  // namespace

void KeyStore::verify_conditional_puts(const SaveId& save) {
  handle_.retry([&] { handle_.storage().verify_guarantees(staging_folder(save)); });
}

void KeyStore::commit(const Manifest& manifest, const BeforeReplacing& /*before_replacing*/) {
  const SaveId save = id_of(manifest.info);
  const std::string key = manifest_key(save);
  if (has_files(manifest) && !may_have_been_fenced(manifest) &&
      put_first(handle_, key, encode_manifest(manifest))) {
    // A pass removes its fence in the end, and by then the files.
    if (has_files(manifest)) return;
    remove_keys({key});
  }
  throw Error(
      fmt::format("{}: the files were removed before the commit, or may yet be. Is another job "
                  "saving in this directory?",
                  staging_folder(save)));
}

// A fence that has come and gone shows as a missing file, unless that file was put again. The pass
// may then still be deleting this save's keys, so it looks for the reasons that a pass could have.
bool KeyStore::may_have_been_fenced(const Manifest& manifest) {
  if (std::ranges::none_of(manifest.files, &FileRecord::may_land_late)) return false;
  const CheckpointInfo& own = manifest.info;
  const Listing listing = list();
  bool step_has_expired = steps_before_.contains(own.step);
  for (const auto& [save, candidate] : committed_saves(listing)) {
    if (save.sequence > own.sequence) {
      probe<"corner: a file that was put again may hide a fence">();
      return true;
    }
    if (save.step == own.step) step_has_expired = false;
  }
  return step_has_expired;
}

bool KeyStore::has_files(const Manifest& manifest) {
  const std::vector<ObjectInfo> keys = keys_under(staging_folder(id_of(manifest.info)));
  return std::ranges::all_of(manifest.files, [&](const FileRecord& file) {
    return size_among(keys, file.name) == file.size_bytes;
  });
}

void KeyStore::retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) {
  // Superseded manifests go first, or removing the one that counts would bring one of them back.
  std::vector<std::string> manifests;
  for (const auto& [kind, save] : removal.leftovers) {
    if (kind == LeftoverKind::superseded) {
      add_manifest_key(listing, save, manifests);
      retired_.push_back({save, data_keys(listing, save)});
      continue;
    }
    verify_conditional_puts(save);
    if (put_first(handle_, manifest_key(save), kFence)) {
      retired_.push_back({save, data_keys(listing, save), /*fenced=*/true, /*unfinished=*/true});
    } else {
      probe<"prune: the commit came before the fence">();
    }
  }
  remove_keys(std::exchange(manifests, {}));

  std::vector<Step> steps;
  for (const CheckpointInfo& checkpoint : removal.expired) {
    const SaveId save = id_of(checkpoint);
    const SortedKeys sorted = sort_keys(candidate_of(listing, save.step));
    const bool has_earlier_save = std::ranges::any_of(sorted.saves, [&](const auto& other) {
      return other.first < save && other.second.has_manifest() &&
             std::ranges::count(removal.leftovers, other.first, &Leftover::save) == 0;
    });
    if (has_earlier_save) continue;
    add_manifest_key(listing, save, manifests);
    retired_.push_back({save, data_keys(listing, save)});
    steps.push_back(save.step);
  }
  remove_keys(std::move(manifests));
  retired.insert(retired.end(), steps.begin(), steps.end());
}

void KeyStore::erase() {
  std::vector<Retired> saves = std::exchange(retired_, {});
  handle_.share_out(saves.size(), kFencesPerHelper,
                    [&](RetryingStorage& own, std::size_t index) { guard(own, saves[index]); });
  std::vector<std::string> data;
  std::vector<std::string> fences;
  for (Retired& save : saves) {
    std::ranges::move(save.data_keys, std::back_inserter(data));
    if (save.fenced) fences.push_back(manifest_key(save.id));
  }
  remove_keys(std::move(data));
  for (const Retired& save : saves) {
    if (save.unfinished) remove_newer_files(save.id);
  }
  remove_keys(std::move(fences));
}

/// A writer that found all its files before the first was deleted will put its manifest once the
/// fence is gone. By now it has put them all, and none may be left beside that manifest.
void KeyStore::remove_newer_files(const SaveId& save) {
  const std::string folder = staging_folder(save);
  std::vector<std::string> keys;
  for (const ObjectInfo& object : keys_under(folder)) keys.push_back(join_path(folder, object.key));
  if (!keys.empty()) probe<"corner: a fenced writer has put more files">();
  remove_keys(std::move(keys));
}

/// A put of the manifest that timed out may yet land, and must not find half of the files.
void KeyStore::guard(RetryingStorage& handle, Retired& save) const {
  if (save.fenced || save.data_keys.empty()) return;
  try {
    save.fenced = put_first(handle, manifest_key(save.id), kFence);
    if (!save.fenced) save.data_keys.clear();
  } catch (const StorageError& error) {
    // A full bucket, or a role that may only delete, is no reason to keep the files.
    if (error.code() != StorageCode::no_space && error.code() != StorageCode::denied) throw;
  }
}

void KeyStore::add_manifest_key(const Listing& listing, const SaveId& save,
                                std::vector<std::string>& keys) const {
  const std::vector<ObjectInfo>& listed = candidate_of(listing, save.step).keys;
  const bool is_copy = !size_among(listed, manifest_key_name(save));
  keys.push_back(is_copy ? join_path(directory_of(save), kManifestName) : manifest_key(save));
}

std::vector<std::string> KeyStore::data_keys(const Listing& listing, const SaveId& save) const {
  std::vector<std::string> keys;
  const std::string folder = folder_name(save) + "/";
  const std::string directory = directory_of(save);
  for (const ObjectInfo& object : candidate_of(listing, save.step).keys) {
    if (object.key.starts_with(folder)) keys.push_back(join_path(directory, object.key));
  }
  return keys;
}

void KeyStore::remove_keys(std::vector<std::string> keys) {
  constexpr std::size_t kBatch = ObjectStore::kMaxKeysPerDelete;
  const std::size_t batches = (keys.size() + kBatch - 1) / kBatch;
  handle_.share_out(batches, 4, [&](RetryingStorage& own, std::size_t index) {
    const auto batch = std::span(keys).subspan(index * kBatch);
    remove_batch(own, batch.first(std::min(batch.size(), kBatch)));
  });
}

}  // namespace derail
