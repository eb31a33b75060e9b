// The protocols for object stores. A save has keys of its own, and its manifest's key decides its
// fate: the writer puts the manifest there, a pass puts a fence, and only the first succeeds.

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <ranges>
#include <utility>

#include "model/checkpoint/store.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::string_view kFence = "fenced\n";
constexpr std::size_t kFencesPerHelper = 16;

/// The keys of one save that a listing showed.
struct SaveKeys {
  std::optional<std::uint64_t> manifest_bytes;
  bool has_data = false;

  bool has_manifest() const { return manifest_bytes && *manifest_bytes != kFence.size(); }
};

struct SortedKeys {
  std::map<SaveId, SaveKeys> saves;
  /// As in a checkpoint that was copied here from a file system.
  bool has_plain_manifest = false;
  bool has_others = false;
};

SortedKeys sort_keys(const Candidate& candidate) {
  SortedKeys sorted;
  for (const auto& [key, size_bytes] : candidate.keys) {
    const std::size_t slash = key.find('/');
    if (const auto folder =
            parse_folder_name(std::string_view(key).substr(0, slash), candidate.step);
        folder && slash != std::string::npos) {
      sorted.saves[*folder].has_data = true;
    } else if (const auto save = parse_manifest_key_name(key, candidate.step)) {
      sorted.saves[*save].manifest_bytes = size_bytes;
    } else {
      (key == kManifestName ? sorted.has_plain_manifest : sorted.has_others) = true;
    }
  }
  return sorted;
}

std::optional<std::uint64_t> size_among(const std::vector<ObjectInfo>& keys,
                                        const std::string& key) {
  const auto found = std::ranges::lower_bound(keys, key, {}, &ObjectInfo::key);
  if (found == keys.end() || found->key != key) return std::nullopt;
  return found->size_bytes;
}

class KeyStore final : public CheckpointStore {
 public:
  KeyStore(Access& access, std::string model_dir)
      : access_(access),
        objects_(*access.storage().object_store()),
        model_dir_(std::move(model_dir)) {}

  Listing list() override {
    const std::size_t directory_bytes = join_path(model_dir_, "").size();
    std::map<std::string, std::vector<ObjectInfo>> directories;
    for (const auto& [key, size_bytes] : list_keys(join_path(model_dir_, kCheckpointPrefix))) {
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
      listing.candidates.push_back({name, *step, std::move(keys)});
      const SortedKeys sorted = sort_keys(listing.candidates.back());
      for (const auto& [save, found] : sorted.saves) {
        const bool committed = found.has_manifest() || sorted.has_plain_manifest;
        if (!committed || !found.has_data || sorted.saves.size() > 1)
          listing.hides_leftovers = true;
      }
    }
    std::ranges::sort(listing.candidates, {}, &Candidate::step);
    return listing;
  }

  Inspection inspect(Access& access, const Candidate& candidate) const override {
    const std::string directory = join_path(model_dir_, candidate.name);
    const auto find_sizes = [&](const std::string& folder, const std::vector<std::string>& names) {
      Sizes sizes;
      for (const std::string& name : names) {
        sizes.push_back(size_among(candidate.keys, join_path(folder, name)));
      }
      return sizes;
    };
    const auto inspect_with = [&](std::string_view name) {
      return inspect_manifest(access, directory, join_path(directory, name), candidate.step,
                              find_sizes);
    };
    const SortedKeys sorted = sort_keys(candidate);
    Inspection chosen = sorted.has_plain_manifest ? inspect_with(kManifestName) : Inspection();
    const std::optional<SurveyEntry> copied = chosen.entry;
    bool decided = false;
    std::vector<Leftover> leftovers;
    for (const auto& [save, keys] : sorted.saves | std::views::reverse) {
      if (!keys.manifest_bytes) {
        const bool is_copy = copied && (copied->info.sequence == 0 ||
                                        folder_name(id_of(copied->info)) == folder_name(save));
        if (!is_copy) leftovers.push_back({LeftoverKind::saving, save});
        continue;
      }
      Inspection found =
          decided || !keys.has_data ? Inspection() : inspect_with(manifest_key_name(save));
      if (!found.entry || found.is_remnant || found.manifest_text == kFence) {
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
    if (decided && chosen.entry->state == EntryState::complete && copied &&
        copied->info.sequence > 0 && id_of(copied->info) != id_of(chosen.entry->info)) {
      leftovers.push_back({LeftoverKind::superseded, id_of(copied->info)});
    }
    if (!chosen.entry && sorted.has_others) {
      chosen.entry = passed_over(directory, candidate.step, EntryState::no_manifest,
                                 directory + ": it has no manifest");
    }
    chosen.leftovers = std::move(leftovers);
    return chosen;
  }

  Candidate look_up(const std::string& name, Step step) override {
    return {name, step, keys_under(join_path(model_dir_, name))};
  }

  std::optional<ManifestHead> read_head(Access& access, const Candidate& candidate) const override {
    const SortedKeys sorted = sort_keys(candidate);
    const std::string directory = join_path(model_dir_, candidate.name);
    for (const auto& [save, keys] : sorted.saves | std::views::reverse) {
      if (keys.has_manifest()) return read_head_at(access, manifest_key(save));
    }
    if (!sorted.has_plain_manifest) return std::nullopt;
    return read_head_at(access, join_path(directory, kManifestName));
  }

  History history() override {
    // Unfinished saves count too: the manifest of one may still land.
    History history;
    const Listing listing = list();
    std::map<SaveId, const Candidate*> committed;
    for (const Candidate& candidate : listing.candidates) {
      const SortedKeys sorted = sort_keys(candidate);
      for (const auto& [save, keys] : sorted.saves) {
        history.sequence = std::max(history.sequence, save.sequence);
        if (!keys.has_manifest() && !sorted.has_plain_manifest) continue;
        committed[save] = &candidate;
        history.highest_step = std::max(history.highest_step, save.step);
      }
    }
    std::ptrdiff_t heads_read = 0;
    for (const Candidate* candidate : committed | std::views::values | std::views::reverse) {
      const auto head = read_head(access_, *candidate);
      if (!head) continue;
      history.highest_step = std::max(history.highest_step, head->info.highest_step);
      if (++heads_read == kLatestCommits) break;
    }
    return history;
  }

  void begin(const SaveId& /*save*/) override {}

  std::string staging_folder(const SaveId& save) const override {
    return join_path(directory_of(save), folder_name(save));
  }

  void commit(const Manifest& manifest, const BeforeReplacing& /*before_replacing*/) override {
    const SaveId save = id_of(manifest.info);
    const std::string key = manifest_key(save);
    if (has_files(manifest) && put_first(access_, key, encode_manifest(manifest))) {
      // A pass removes its fence in the end, and by then the files.
      if (has_files(manifest)) return;
      remove_keys({key});
    }
    throw Error(fmt::format(
        "{}: the files were removed before the commit. Is another job saving in this directory?",
        staging_folder(save)));
  }

  void make_durable(const Listing& /*listing*/,
                    const std::vector<CheckpointInfo>& /*kept*/) override {}

  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override {
    // Superseded manifests go first, or removing the one that counts would bring one of them back.
    std::vector<std::string> manifests;
    for (const auto& [kind, save] : removal.leftovers) {
      if (kind == LeftoverKind::superseded) {
        add_manifest_key(listing, save, manifests);
        retired_.push_back({save, data_keys(listing, save)});
      } else if (put_first(access_, manifest_key(save), kFence)) {
        retired_.push_back({save, data_keys(listing, save), /*fenced=*/true});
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

  void erase() override {
    std::vector<Retired> saves = std::exchange(retired_, {});
    access_.share_out(saves.size(), kFencesPerHelper,
                      [&](Access& own, std::size_t index) { guard(own, saves[index]); });
    std::vector<std::string> data;
    std::vector<std::string> fences;
    for (Retired& save : saves) {
      std::ranges::move(save.data_keys, std::back_inserter(data));
      if (save.fenced) fences.push_back(manifest_key(save.id));
    }
    remove_keys(std::move(data));
    remove_keys(std::move(fences));
  }

 private:
  /// A save that is invisible, and whose files are still there.
  struct Retired {
    SaveId id;
    std::vector<std::string> data_keys;
    bool fenced = false;
  };

  /// A put of the manifest that timed out may yet land, and must not find half of the files.
  void guard(Access& access, Retired& save) const {
    if (save.fenced || save.data_keys.empty()) return;
    try {
      save.fenced = put_first(access, manifest_key(save.id), kFence);
      if (!save.fenced) save.data_keys.clear();
    } catch (const StorageError& error) {
      // A full bucket, or a role that may only delete, is no reason to keep the files.
      if (error.code() != StorageCode::no_space && error.code() != StorageCode::denied) throw;
    }
  }

  std::string directory_of(const SaveId& save) const {
    return join_path(model_dir_, checkpoint_name(save.step));
  }
  std::string manifest_key(const SaveId& save) const {
    return join_path(directory_of(save), manifest_key_name(save));
  }

  static const Candidate& candidate_of(const Listing& listing, Step step) {
    static const Candidate none;
    const auto found = std::ranges::lower_bound(listing.candidates, step, {}, &Candidate::step);
    return found != listing.candidates.end() && found->step == step ? *found : none;
  }

  std::vector<ObjectInfo> list_keys(const std::string& prefix) {
    return access_.retry([&] { return objects_.list_keys(prefix); });
  }

  std::vector<ObjectInfo> keys_under(const std::string& directory) {
    const std::string prefix = join_path(directory, "");
    std::vector<ObjectInfo> keys = list_keys(prefix);
    for (ObjectInfo& object : keys) object.key.erase(0, prefix.size());
    std::erase_if(keys, [](const ObjectInfo& object) { return object.key.empty(); });
    return keys;
  }

  bool has_files(const Manifest& manifest) {
    const std::vector<ObjectInfo> keys = keys_under(staging_folder(id_of(manifest.info)));
    return std::ranges::all_of(manifest.files, [&](const FileRecord& file) {
      return size_among(keys, file.name) == file.size_bytes;
    });
  }

  /// Whether `key` now holds `bytes`, by this call or an earlier one like it.
  static bool put_first(Access& access, const std::string& key, std::string_view bytes) {
    ObjectStore& objects = *access.storage().object_store();
    if (access.succeeds_unless(StorageCode::already_exists,
                               [&] { objects.put_if_absent(key, bytes); })) {
      return true;
    }
    probe<"commit: a conditional put found its key taken">();
    std::string found;
    access.succeeds_unless(StorageCode::not_found,
                           [&] { found = read_file(objects, key, kMaxManifestBytes); });
    return found == bytes;
  }

  void add_manifest_key(const Listing& listing, const SaveId& save,
                        std::vector<std::string>& keys) const {
    const std::vector<ObjectInfo>& listed = candidate_of(listing, save.step).keys;
    const bool is_copy = !size_among(listed, manifest_key_name(save));
    keys.push_back(is_copy ? join_path(directory_of(save), kManifestName) : manifest_key(save));
  }

  std::vector<std::string> data_keys(const Listing& listing, const SaveId& save) const {
    std::vector<std::string> keys;
    const std::string folder = folder_name(save) + "/";
    const std::string directory = directory_of(save);
    for (const ObjectInfo& object : candidate_of(listing, save.step).keys) {
      if (object.key.starts_with(folder)) keys.push_back(join_path(directory, object.key));
    }
    return keys;
  }

  void remove_keys(std::vector<std::string> keys) {
    constexpr std::size_t kBatch = ObjectStore::kMaxKeysPerDelete;
    const std::size_t batches = (keys.size() + kBatch - 1) / kBatch;
    access_.share_out(batches, 4, [&](Access& own, std::size_t index) {
      const auto batch = std::span(keys).subspan(index * kBatch);
      remove_batch(own, batch.first(std::min(batch.size(), kBatch)));
    });
  }

  /// Fails as timed_out if any attempt did, since that one may still land.
  static void remove_batch(Access& access, std::span<std::string> keys) {
    bool timed_out = false;
    for (Backoff pauses = access.backoff();;) {
      try {
        remove_once(*access.storage().object_store(), keys);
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

  /// If some keys fail, narrows `keys` to those and throws.
  static void remove_once(ObjectStore& objects, std::span<std::string>& keys) {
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

  Access& access_;
  ObjectStore& objects_;
  std::string model_dir_;
  std::vector<Retired> retired_;
};

}  // namespace

std::unique_ptr<CheckpointStore> open_object_store(Access& access, const std::string& model_dir) {
  return std::make_unique<KeyStore>(access, model_dir);
}

}  // namespace derail
