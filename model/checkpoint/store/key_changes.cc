#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "model/checkpoint/store/key_ops.h"
#include "model/checkpoint/store/key_store.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::size_t kSavesPerHelper = 16;

/// Nothing if there is no such key.
std::optional<std::string> get_if_there(RetryingStorage& handle, const std::string& key) {
  std::optional<std::string> bytes;
  handle.succeeds_unless(StorageCode::not_found,
                         [&] { bytes = read_file(handle.storage(), key, kMaxManifestBytes); });
  return bytes;
}

/// Whether `key` now holds `bytes`, by this call or an earlier one like it.
bool put_first(RetryingStorage& handle, const std::string& key, std::string_view bytes) {
  ObjectStore& objects = *handle.storage().object_store();
  if (handle.succeeds_unless(StorageCode::already_exists,
                             [&] { objects.put_if_absent(key, bytes); })) {
    return true;
  }
  probe<"commit: a conditional put found its key taken">();
  return get_if_there(handle, key) == bytes;
}

bool may_have_late_files(const std::string& manifest, const std::string& key) {
  try {
    return std::ranges::any_of(decode_manifest(manifest, key).files, &FileRecord::may_land_late);
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

void KeyStore::verify_conditional_puts(const SaveId& save) {
  handle_.retry([&] { handle_.storage().verify_guarantees(staging_folder(save)); });
}

void KeyStore::commit(const Manifest& manifest) {
  const SaveId save = id_of(manifest.info);
  if (has_files(manifest) && put_first(handle_, manifest_key(save), encode_manifest(manifest))) {
    return;
  }
  probe<"corner: a commit finds that it was fenced off">();
  throw Error(fmt::format(
      "{}: the files were removed before the commit. Is another job saving in this directory?",
      staging_folder(save)));
}

bool KeyStore::has_files(const Manifest& manifest) {
  const std::vector<ObjectInfo> keys = keys_under(staging_folder(id_of(manifest.info)));
  return std::ranges::all_of(manifest.files, [&](const FileRecord& file) {
    return size_among(keys, file.name) == file.size_bytes;
  });
}

void KeyStore::retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) {
  uploads_ = removal.uploads;
  std::vector<SaveId> saves;
  // Steps that have a manifest which the listing lacks.
  std::set<Step> unlisted;
  for (const auto& [kind, save] : removal.leftovers) {
    if (kind == LeftoverKind::superseded) {
      saves.push_back(save);
      continue;
    }
    if (kind == LeftoverKind::saving) {
      bool is_fenced = false;
      RetryingStorage::unless_writes_are_refused([&] {
        verify_conditional_puts(save);
        is_fenced = put_first(handle_, manifest_key(save), kFence);
        if (is_fenced) return;
        probe<"prune: the commit came before the fence">();
        unlisted.insert(save.step);
      });
      if (!is_fenced) continue;
    }
    if (kind == LeftoverKind::retired &&
        get_if_there(handle_, manifest_key(save)).value_or(std::string(kFence)) != kFence) {
      // Its manifest came behind the listing's cursor, and its notice ahead of it.
      probe<"corner: a listing has a notice, but missed the manifest">();
      unlisted.insert(save.step);
      continue;
    }
    add_retired(listing, save);
  }
  // Superseded manifests go first, or removing the one that counts would bring one of them back.
  hide_all(listing, std::exchange(saves, {}));

  for (const CheckpointInfo& checkpoint : removal.expired) {
    const SaveId save = id_of(checkpoint);
    if (unlisted.contains(save.step)) {
      probe<"corner: an expired save may hide one that the listing lacks">();
      continue;
    }
    const bool has_earlier_save =
        std::ranges::any_of(listing.of(save.step).names.saves, [&](const auto& other) {
          return other.first < save && other.second.has_manifest() &&
                 std::ranges::count(removal.leftovers, other.first, &Leftover::save) == 0;
        });
    if (!has_earlier_save) saves.push_back(save);
  }
  hide_all(listing, saves);
  for (const SaveId& save : saves) retired.push_back(save.step);
}

void KeyStore::erase() {
  std::vector<std::string> keys;
  std::vector<std::string> fences;
  std::vector<Upload> uploads;
  for (Retired& save : std::exchange(retired_, {})) {
    std::ranges::move(save.keys, std::back_inserter(keys));
    if (save.fence_can_go) fences.push_back(manifest_key(save.id));
    std::ranges::move(uploads_[save.id], std::back_inserter(uploads));
  }
  remove_keys(handle_, std::move(keys));
  // A put of the manifest that timed out may yet land, and must then find none of the files.
  remove_keys(handle_, std::move(fences));
  handle_.share_out(uploads.size(), kSavesPerHelper, [&](RetryingStorage& own, std::size_t index) {
    own.retry([&] { own.storage().object_store()->abort_upload(uploads[index]); });
  });
}

KeyStore::Retired& KeyStore::add_retired(const Listing& listing, const SaveId& save) {
  Retired& retired = retired_.emplace_back(save);
  const std::string folder = folder_name(save) + "/";
  const std::string notice = notice_name(save);
  const std::string directory = directory_of(save);
  for (const ObjectInfo& object : listing.of(save.step).keys) {
    if (object.key.starts_with(folder) || object.key == notice) {
      retired.keys.push_back(join_path(directory, object.key));
    }
  }
  return retired;
}

void KeyStore::hide_all(const Listing& listing, const std::vector<SaveId>& saves) {
  const std::size_t first = retired_.size();
  for (const SaveId& save : saves) add_retired(listing, save);
  handle_.share_out(saves.size(), kSavesPerHelper, [&](RetryingStorage& own, std::size_t index) {
    hide(own, listing.of(saves[index].step), retired_[first + index]);
  });
}

/// Makes a save that has committed invisible. That request could land long after this process has
/// died, so it is sent only once a notice is there, which no pin overlooks.
void KeyStore::hide(RetryingStorage& handle, const Candidate& candidate, Retired& save) const {
  const std::string directory = directory_of(save.id);
  const std::string key = join_path(directory, candidate.names.manifest_of(save.id));
  const bool is_plain = key != manifest_key(save.id);
  const std::optional<std::string> manifest = get_if_there(handle, key);
  if (!manifest || manifest == kFence) return;

  const std::string notice = join_path(directory, notice_name(save.id));
  const bool was_put = RetryingStorage::unless_writes_are_refused([&] {
    handle.retry([&] { write_file(handle.storage(), notice, ""); });
    if (std::ranges::count(save.keys, notice) == 0) save.keys.push_back(notice);
    if (!is_plain) handle.retry([&] { write_file(handle.storage(), key, kFence); });
  });
  if (was_put && !is_plain) {
    save.fence_can_go = !may_have_late_files(*manifest, key);
    if (!save.fence_can_go) probe<"prune: a fence stays, since a file may land late">();
    return;
  }
  remove_keys(handle, {key});
}

}  // namespace derail
