#include "model/checkpoint/store/key_store.h"

#include <algorithm>
#include <ranges>

#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {

std::optional<std::uint64_t> size_among(const std::vector<ObjectInfo>& keys,
                                        const std::string& key) {
  const auto found = std::ranges::lower_bound(keys, key, {}, &ObjectInfo::key);
  if (found == keys.end() || found->key != key) return std::nullopt;
  return found->size_bytes;
}

std::string KeyStore::directory_of(const SaveId& save) const {
  return join_path(model_dir_, checkpoint_name(save.step));
}

std::string KeyStore::manifest_key(const SaveId& save) const {
  return join_path(directory_of(save), manifest_name(save));
}

std::string KeyStore::staging_folder(const SaveId& save) const {
  return join_path(directory_of(save), folder_name(save));
}

std::vector<ObjectInfo> KeyStore::list_keys(const std::string& prefix) {
  return handle_.retry([&] { return handle_.storage().object_store()->list_keys(prefix); });
}

std::vector<ObjectInfo> KeyStore::keys_under(const std::string& directory) {
  const std::string prefix = join_path(directory, "");
  std::vector<ObjectInfo> keys = list_keys(prefix);
  for (ObjectInfo& object : keys) object.key.erase(0, prefix.size());
  std::erase_if(keys, [](const ObjectInfo& object) { return object.key.empty(); });
  return keys;
}

Candidate KeyStore::sort_keys(const std::string& name, Step step, std::vector<ObjectInfo> keys) {
  StepNames names;
  for (const auto& [key, size_bytes, etag] : keys) {
    const std::size_t slash = key.find('/');
    if (const auto folder = parse_folder_name(std::string_view(key).substr(0, slash), step);
        folder && slash != std::string::npos) {
      names.saves[*folder].has_data = true;
    } else if (const auto save = parse_manifest_name(key, step)) {
      names.saves[*save].manifest =
          size_bytes == kFence.size() ? ManifestState::fence : ManifestState::named;
    } else if (const auto doomed = parse_notice_name(key, step)) {
      names.saves[*doomed].has_notice = true;
    } else {
      names.others.emplace(key, EntryKind::file);
    }
  }
  read_plain_manifest(handle_, join_path(model_dir_, name), step, names);
  return {name, step, std::move(keys), std::move(names)};
}

Listing KeyStore::list() {
  const std::size_t directory_bytes = join_path(model_dir_, "").size();
  std::map<std::string, std::vector<ObjectInfo>> directories;
  for (const auto& [key, size_bytes, etag] : list_keys(join_path(model_dir_, kCheckpointPrefix))) {
    const std::size_t slash = std::min(key.find('/', directory_bytes), key.size());
    auto& keys = directories[key.substr(directory_bytes, slash - directory_bytes)];
    if (slash + 1 < key.size()) keys.push_back({key.substr(slash + 1), size_bytes});
  }
  Listing listing;
  for (auto& [name, keys] : directories) {
    const auto step = step_of_name(name);
    if (!step || keys.empty()) {
      listing.ignored.push_back(
          passed_over(join_path(model_dir_, name), step.value_or(-1), EntryState::ignored,
                      step ? "it holds nothing" : "its name is not model.ckpt-<step>"));
      continue;
    }
    Candidate candidate = sort_keys(name, *step, std::move(keys));
    std::erase_if(candidate.names.saves, [&](const auto& save) {
      listing.highest_sequence = std::max(listing.highest_sequence, save.first.sequence);
      return save.second == SaveNames{ManifestState::fence};
    });
    for (const auto& [save, found] : candidate.names.saves) {
      listing.hides_leftovers |=
          !found.has_manifest() || !found.has_data || candidate.names.saves.size() > 1;
    }
    if (candidate.names != StepNames()) listing.candidates.push_back(std::move(candidate));
  }
  std::ranges::sort(listing.candidates, {}, &Candidate::step);
  return listing;
}

Inspection KeyStore::inspect(RetryingStorage& handle, const Candidate& candidate) const {
  const std::string directory = join_path(model_dir_, candidate.name);
  const auto find_sizes = [&](const std::string& folder, const std::vector<std::string>& names) {
    Sizes sizes;
    for (const std::string& name : names) {
      sizes.push_back(size_among(candidate.keys, join_path(folder, name)));
    }
    return sizes;
  };
  const StepNames& names = candidate.names;
  const auto inspect_save = [&](const std::optional<SaveId>& save) {
    return inspect_manifest(handle, directory, join_path(directory, names.manifest_of(save)),
                            candidate.step, find_sizes);
  };
  Inspection chosen = names.has_unreadable_manifest ? inspect_save({}) : Inspection();
  bool decided = false;
  std::vector<Leftover> leftovers;
  for (const auto& [save, keys] : names.saves | std::views::reverse) {
    if (!keys.has_manifest() && keys.manifest != ManifestState::fence) {
      leftovers.push_back({keys.has_notice ? LeftoverKind::retired : LeftoverKind::saving, save});
      continue;
    }
    // Only a manifest that derail has put can land late. Any other without its files is damage.
    const bool is_copy = keys.manifest == ManifestState::plain;
    Inspection found = decided || !(keys.has_data || is_copy) ? Inspection() : inspect_save(save);
    if (keys.has_manifest() && !keys.has_data) probe<"corner: a manifest has outlived its files">();
    if (!keys.has_manifest() && found.manifest_text.size() > kFence.size()) {
      // A fence is final, and it goes only after the files that this listing shows.
      probe<"corner: a late manifest has taken the place of a fence">();
      found = {};
    }
    if (!found.entry || (found.is_remnant && !is_copy) || found.manifest_text == kFence) {
      // An older save stays for as long as the one that replaced it is damaged.
      const bool is_fallback = decided && keys.has_data && keys.has_manifest() &&
                               chosen.entry->state != EntryState::complete;
      const bool is_fence = !keys.has_manifest();
      if (!is_fallback) {
        leftovers.push_back({is_fence ? LeftoverKind::fenced : LeftoverKind::superseded, save});
      }
      continue;
    }
    // A valid manifest with files missing may be of a failed commit, and hides no older save.
    decided = found.entry->state == EntryState::complete || found.entry->info.sequence == 0;
    if (decided || !chosen.entry) chosen = std::move(found);
  }
  if (!chosen.entry && !names.others.empty())
    chosen.entry = without_manifest(directory, candidate.step);
  // A copied manifest that is damaged could be that of any folder.
  if (names.has_unreadable_manifest || (chosen.entry && chosen.entry->info.sequence == 0 &&
                                        chosen.manifest_path.ends_with(names.manifest_of({})))) {
    leftovers.clear();
  }
  chosen.leftovers = std::move(leftovers);
  chosen.has_notice =
      chosen.entry && size_among(candidate.keys, notice_name(id_of(chosen.entry->info)));
  return chosen;
}

Candidate KeyStore::look_up(const std::string& name, Step step) {
  return sort_keys(name, step, keys_under(join_path(model_dir_, name)));
}

}  // namespace derail
