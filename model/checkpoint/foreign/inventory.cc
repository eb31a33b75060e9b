#include "model/checkpoint/foreign/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::uint64_t kMaxLatestBytes = 4096;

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

/// A well-named directory starts out incomplete.
std::optional<Item> foreign_item(Storage& storage, const Entry& entry, const std::string& path) {
  if (entry.name.starts_with(kRemovingPrefix)) {
    return Item{entry.name,
                Origin::derail,
                Condition::leftover,
                {-1, path},
                "a prune is removing it, or was stopped"};
  }
  const auto match = match_name(entry.name);
  if (!match) return std::nullopt;
  Item item{entry.name, match->layout, Condition::ignored, {match->step.value_or(-1), path}};
  if (entry.kind == EntryKind::symlink) {
    item.problem = "it is a symlink";
  } else if (entry.kind != EntryKind::directory) {
    return std::nullopt;
  } else if (match->temporary) {
    item.condition = Condition::leftover;
    item.problem = "its tool is still saving it, or was stopped";
  } else if (!match->step) {
    item.problem = "its name does not end in a step";
  } else {
    item.condition = Condition::incomplete;
  }
  if (item.condition == Condition::ignored) return item;
  item.folder = list_folder(storage, path);
  // Some servers go on listing a prefix after its last key is deleted.
  if (storage.object_store() != nullptr && item.folder.files.empty()) return std::nullopt;
  item.info.size_bytes = item.folder.size_bytes();
  return item;
}

void judge_foreign_items(Storage& storage, std::vector<Item>& items) {
  const bool has_other_names = std::ranges::any_of(
      items, [](const Item& item) { return item.is_well_named() && item.layout != Origin::orbax; });
  std::map<Origin, const Folder*> previous;
  for (Item& item : items) {
    if (item.condition != Condition::incomplete) continue;
    if (item.layout == Origin::orbax && !looks_like_orbax(item.folder)) {
      item.problem = "it has none of Orbax's files";
      if (has_other_names) item.condition = Condition::ignored;
      continue;
    }
    item.problem = why_incomplete(storage, item.layout, item.folder, previous[item.layout]);
    if (!item.problem.empty()) continue;
    item.condition = Condition::complete;
    previous[item.layout] = &item.folder;
  }
}

/// With no manifest, it is ours if it has the folder that our saves make.
void claim_our_remains(Item& item, const SurveyEntry& entry) {
  const auto next = item.folder.files.lower_bound("save-");
  if (next == item.folder.files.end() || !next->first.starts_with("save-")) return;
  item.layout = Origin::derail;
  item.condition = Condition::damaged;
  item.problem = entry.problem;
}

std::string read_latest(Storage& storage, const std::string& path) {
  std::string bytes(kMaxLatestBytes, '\0');
  bytes.resize(read_fully(*storage.open(path), 0, bytes));
  std::string_view tag = without_byte_order_mark(bytes);
  tag.remove_prefix(std::min(tag.find_first_not_of(" \t\r\n"), tag.size()));
  return std::string(tag.substr(0, tag.find_last_not_of(" \t\r\n/") + 1));
}

/// `directory` as one checkpoint, if it is one.
std::optional<Item> item_of_itself(const Env& env, Storage& storage, const std::string& directory) {
  Item item{base_name(directory), Origin::derail, Condition::complete, {-1, directory}};
  try {
    const auto found = find_checkpoint(env, directory);
    if (!found) return foreign_item(storage, {item.name, EntryKind::directory}, directory);
    item.info = *found;
  } catch (const CheckpointDamaged& error) {
    item.condition = Condition::damaged;
    item.problem = error.what();
  }
  return item;
}

}  // namespace

std::string_view to_string(Condition condition) {
  constexpr std::array<std::string_view, 6> kNames{"complete",     "incomplete", "damaged",
                                                   "newer format", "leftover",   "ignored"};
  return kNames.at(static_cast<std::size_t>(condition));
}

std::vector<const Item*> Inventory::series(Origin layout) const {
  std::vector<const Item*> found;
  for (const Item& item : items) {
    if (item.layout == layout && item.is_complete()) found.push_back(&item);
  }
  std::ranges::stable_sort(found, {}, [](const Item* item) {
    return std::pair(item->info.sequence, item->info.writer);
  });
  return found;
}

std::vector<Origin> Inventory::layouts() const {
  std::set<Origin> found;
  for (const Item& item : items) {
    if (item.is_well_named()) found.insert(item.layout);
  }
  return {found.begin(), found.end()};
}

Item item_of(const SurveyEntry& entry) {
  constexpr std::array kConditions{Condition::complete,     Condition::damaged,
                                   Condition::newer_format, Condition::incomplete,
                                   Condition::leftover,     Condition::ignored};
  return {entry.name, Origin::derail, kConditions.at(static_cast<std::size_t>(entry.state)),
          entry.info, entry.problem};
}

Inventory take_inventory(const Env& env, const std::string& directory) {
  const auto storage = env.open_storage();
  const std::vector<Entry> entries = list_model_directory(*storage, directory);
  Inventory inventory{directory};
  std::vector<Item>& items = inventory.items;
  std::set<std::string> surveyed;
  for (const SurveyEntry& entry : survey_directory(env, directory).entries) {
    surveyed.insert(entry.name);
    if (entry.state != EntryState::no_manifest) {
      items.push_back(item_of(entry));
    } else if (auto item =
                   foreign_item(*storage, {entry.name, EntryKind::directory}, entry.info.path)) {
      claim_our_remains(*item, entry);
      items.push_back(std::move(*item));
    }
  }
  for (const Entry& entry : entries) {
    const std::string path = join_path(directory, entry.name);
    if (entry.name == kDeepSpeedLatestFile && entry.kind != EntryKind::directory) {
      problem_of([&] { inventory.deepspeed_latest = read_latest(*storage, path); });
    }
    // One of these that the survey did not see was pruned in between.
    if (surveyed.contains(entry.name) || step_of_name(entry.name)) continue;
    if (auto item = foreign_item(*storage, entry, path)) items.push_back(std::move(*item));
  }
  if (inventory.layouts().empty()) {
    auto itself = item_of_itself(env, *storage, directory);
    const bool only_a_number =
        itself && itself->layout == Origin::orbax && !looks_like_orbax(itself->folder);
    if (itself && itself->is_well_named() && !only_a_number) items = {std::move(*itself)};
  }
  std::ranges::sort(items, {},
                    [](const Item& item) { return std::tie(item.info.step, item.name); });
  judge_foreign_items(*storage, items);
  return inventory;
}

}  // namespace derail
