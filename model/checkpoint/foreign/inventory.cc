#include "model/checkpoint/foreign/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "model/checkpoint/foreign/file_checks.h"
#include "model/checkpoint/foreign/recognise.h"
#include "model/checkpoint/format/names.h"
#include "model/checkpoint/store/retrying_storage.h"
#include "model/env/files.h"

namespace derail {
namespace {

constexpr const char* kNestedFolder = "checkpoints";
constexpr std::size_t kEntriesPerHelper = 16;

std::vector<Entry> list_model_directory(Storage& storage, const std::string& directory) {
  try {
    std::vector<Entry> entries = storage.list(directory);
    if (entries.empty() && storage.object_store() != nullptr) {
      throw UsageError(fmt::format("{}: no object has this prefix", directory));
    }
    return entries;
  } catch (const StorageError& error) {
    if (error.code() == StorageCode::not_found) {
      throw UsageError(fmt::format("{}: no such directory", directory));
    }
    if (error.code() != StorageCode::wrong_kind) throw;
    throw UsageError(fmt::format("{}: not a directory", directory));
  }
}

Item item_of(const SurveyEntry& entry) {
  constexpr std::array kConditions{Condition::complete,     Condition::damaged,
                                   Condition::newer_format, Condition::incomplete,
                                   Condition::leftover,     Condition::ignored};
  return {entry.name, Origin::derail, kConditions.at(static_cast<std::size_t>(entry.state)),
          entry.info, entry.problem};
}

/// With no manifest, it is ours if it has the folder that our saves make.
void claim_our_remains(Item& item, const SurveyEntry& entry) {
  if (!item.folder.has_below("save-")) return;
  item.layout = Origin::derail;
  item.condition = Condition::damaged;
  item.problem = entry.problem;
}

/// `directory` as one checkpoint, if it is one.
std::optional<Item> item_of_itself(const Env& env, Storage& storage, const std::string& directory) {
  Item item{base_name(directory), Origin::derail, Condition::complete, {-1, directory}};
  try {
    const auto found = find_checkpoint(env, directory);
    if (found) item.info = *found;
    if (found) return item;
  } catch (const CheckpointDamaged& error) {
    item.condition = Condition::damaged;
    item.problem = error.what();
    return item;
  }
  auto other = recognise(storage, {item.name, EntryKind::directory}, directory);
  if (!other || !other->is_well_named()) return std::nullopt;
  if (other->layout == Origin::orbax && !looks_like_orbax(other->folder)) return std::nullopt;
  return other;
}

/// Returns false if it is no pointer file that can be read.
bool add_pointer(Storage& storage, const Entry& entry, Inventory& inventory) {
  for (const std::string_view file : {kDeepSpeedLatestFile, kIterationFile}) {
    if (entry.name != file || entry.kind == EntryKind::directory) continue;
    const std::string path = join_path(inventory.directory, entry.name);
    const auto read = [&] {
      inventory.pointers.push_back({file, read_pointer_file(storage, path)});
    };
    return problem_of(read).empty();
  }
  return false;
}

Inventory list_entries(const Env& env, Storage& storage, const std::string& directory) {
  const std::vector<Entry> entries = list_model_directory(storage, directory);
  const Survey survey = survey_directory(env, directory);
  Inventory inventory{directory};
  struct Unknown {
    Entry entry;
    const SurveyEntry* surveyed = nullptr;
    std::optional<Item> item;
  };
  std::vector<Unknown> unknown;
  std::set<std::string> surveyed;
  for (const SurveyEntry& entry : survey.entries) {
    surveyed.insert(entry.name);
    if (entry.state != EntryState::no_manifest) {
      inventory.items.push_back(item_of(entry));
    } else {
      unknown.push_back({{entry.name, EntryKind::directory}, &entry});
    }
  }
  for (const Entry& entry : entries) {
    // One of these that the survey did not see was pruned in between.
    if (surveyed.contains(entry.name) || step_of_name(entry.name)) continue;
    if (!add_pointer(storage, entry, inventory)) unknown.push_back({entry});
  }

  RetryingStorage(env, {}, "listing helper")
      .share_out(unknown.size(), kEntriesPerHelper, [&](RetryingStorage& own, std::size_t index) {
        const Entry& entry = unknown[index].entry;
        unknown[index].item = recognise(own.storage(), entry, join_path(directory, entry.name));
      });
  for (auto& [entry, as_surveyed, item] : unknown) {
    if (item) {
      if (as_surveyed != nullptr) claim_our_remains(*item, *as_surveyed);
      inventory.items.push_back(std::move(*item));
    } else if (as_surveyed == nullptr && entry.name != kEvalFileName &&
               entry.name != kGenerationName) {
      inventory.other_entries.push_back(entry.name +
                                        (entry.kind == EntryKind::directory ? "/" : ""));
    }
  }
  std::ranges::sort(inventory.other_entries);
  return inventory;
}

Inventory find_items(const Env& env, Storage& storage, const std::string& directory) {
  if (const auto status = directory.ends_with(".ckpt") ? storage.stat(directory) : std::nullopt;
      status && status->kind == EntryKind::file) {
    if (auto item = recognise(storage, {base_name(directory)}, directory)) {
      return {parent_path(directory), {std::move(*item)}};
    }
  }
  Inventory inventory = list_entries(env, storage, directory);
  const std::vector<Origin> layouts = inventory.layouts();
  // The Trainer and Accelerate have DeepSpeed save inside their own checkpoints.
  if (layouts.empty() || layouts == std::vector{Origin::deepspeed}) {
    auto itself = item_of_itself(env, storage, directory);
    if (itself && (layouts.empty() || (structure_of(itself->folder) == itself->layout &&
                                       itself->layout != Origin::deepspeed))) {
      return {directory, {std::move(*itself)}};
    }
  }
  if (layouts.empty() &&
      std::ranges::count(inventory.other_entries, join_path(kNestedFolder, "")) > 0) {
    Inventory inner = list_entries(env, storage, join_path(directory, kNestedFolder));
    const std::vector<Origin> found = inner.layouts();
    if (found == std::vector{Origin::accelerate} || found == std::vector{Origin::lightning}) {
      return inner;
    }
  }
  return inventory;
}

}  // namespace

std::string_view to_string(Condition condition) {
  constexpr std::array<std::string_view, 6> kNames{"complete",     "incomplete", "damaged",
                                                   "newer format", "leftover",   "ignored"};
  return kNames.at(static_cast<std::size_t>(condition));
}

std::string Item::series() const {
  // DeepSpeed takes any tag, so "global_step10.bak" is a checkpoint too, but of no series.
  const bool has_suffix = layout == Origin::deepspeed && !matches_any("*[0-9]", name);
  return has_suffix ? name : series_of(name, info.step);
}

bool Pointer::names(const Item& item) const {
  if (file == kDeepSpeedLatestFile) return base_name(text) == item.name;
  return is_read_by(item.layout) && parse_step(text) == item.info.step;
}

bool Pointer::is_read_by(Origin layout) const {
  if (file == kDeepSpeedLatestFile) return layout == Origin::deepspeed;
  return layout == Origin::megatron || layout == Origin::verl;
}

std::vector<Origin> Inventory::layouts() const {
  std::set<Origin> found;
  for (const Item& item : items) {
    if (item.is_well_named()) found.insert(item.layout);
  }
  return {found.begin(), found.end()};
}

Inventory take_inventory(const Env& env, const std::string& directory) {
  const auto storage = env.open_storage();
  Inventory inventory = find_items(env, *storage, directory);
  judge_items(*storage, inventory.items);
  return inventory;
}

Folder files_of(Storage& storage, const Item& item) {
  return item.layout == Origin::derail ? list_folder(storage, item.info.path) : item.folder;
}

}  // namespace derail
