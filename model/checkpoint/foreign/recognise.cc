#include "model/checkpoint/foreign/recognise.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "model/checkpoint/foreign/siblings.h"
#include "model/text/words.h"

namespace derail {
namespace {

Item ignored_item(Item item, std::string why) {
  item.condition = Condition::ignored;
  item.problem = std::move(why);
  return item;
}

/// With one listing, since it may be a large folder of something else.
std::optional<Origin> structure_at(Storage& storage, const std::string& path) {
  std::vector<std::string> names;
  try {
    for (Entry& entry : storage.list(path)) names.push_back(std::move(entry.name));
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found && error.code() != StorageCode::denied) throw;
  }
  return match_structure(names);
}

/// The number that ends a name such as "step_100".
std::optional<Step> progress_in(std::string_view name) {
  if (!series_of(name, -1).ends_with('#')) return std::nullopt;
  return parse_step(name.substr(name.find_last_not_of("0123456789") + 1));
}

std::optional<Item> recognise_directory(Storage& storage, Item item,
                                        const std::optional<NameMatch>& match) {
  const std::string& path = item.info.path;
  std::optional<Origin> structure = match ? std::nullopt : structure_at(storage, path);
  if (!match && !structure) return std::nullopt;
  item.folder = list_folder(storage, path);
  // Some servers go on listing a prefix after its last key is deleted.
  if (storage.object_store() != nullptr && item.folder.files.empty()) return std::nullopt;
  item.info.size_bytes = item.folder.size_bytes();
  if (match && match->temporary) {
    item.condition = Condition::leftover;
    item.problem = "its tool is still saving it, or was stopped";
    return item;
  }
  if (match) structure = structure_of(item.folder);
  const bool has_step = match && match->step;
  if (structure == Origin::deepspeed) {
    // A tag may be any name. A bare number may be a seed, until the files show the same step.
    if (item.layout == Origin::orbax) item.info.step = -1;
    item.layout = Origin::deepspeed;
    return item;
  }
  if (structure == Origin::accelerate && progress_in(item.name)) {
    item.layout = Origin::accelerate;
    item.info.step = *progress_in(item.name);
    return item;
  }
  if (structure &&
      (!has_step || item.layout == Origin::orbax || item.layout == Origin::accelerate)) {
    item.layout = *structure;
    return ignored_item(std::move(item), "its tool does not give a save such a name");
  }
  if (item.layout == Origin::lightning) {
    return ignored_item(std::move(item), "Lightning's sharded checkpoints are not supported");
  }
  if (!has_step) return ignored_item(std::move(item), "its name does not end in a step");
  if (const auto inner = nested_checkpoint(item.folder, item.layout);
      inner && item.layout == Origin::orbax) {
    const std::string why = fmt::format("it has checkpoints in it, as {} shows", shortened(*inner));
    return ignored_item(std::move(item), why);
  }
  return item;
}

/// A save that has only begun has no sign of its tool yet, and a number alone is no sign at all.
void settle_layouts(std::vector<Item>& items) {
  std::map<std::string, Origin> shown;
  bool has_other_names = false;
  for (const Item& item : items) {
    if (!item.is_well_named()) continue;
    has_other_names |= item.layout != Origin::orbax;
    if (structure_of(item.folder) == item.layout) shown.try_emplace(item.series(), item.layout);
  }
  for (Item& item : items) {
    if (item.condition != Condition::incomplete || structure_of(item.folder)) continue;
    if (item.layout == Origin::orbax) {
      if (looks_like_orbax(item.folder)) continue;
      item.problem = "it has none of Orbax's files";
      if (has_other_names) item.condition = Condition::ignored;
    } else if (const auto found = shown.find(item.series()); found != shown.end()) {
      item.layout = found->second;
    }
  }
}

/// Returns whether its tool had finished it.
bool judge_by_itself(Storage& storage, Item& item) {
  Judgement judgement = judge_checkpoint(storage, item.layout, item.folder);
  item.problem = std::move(judgement.problem);
  item.contents = std::move(judgement.contents);
  const bool is_lightning = item.layout == Origin::lightning;
  if (item.contents.step && (item.info.step < 0 || is_lightning))
    item.info.step = *item.contents.step;
  if (is_lightning && judgement.is_finished && !item.contents.step) {
    item.condition = Condition::ignored;
  } else if (item.problem.empty() && item.info.step < 0) {
    item = ignored_item(std::move(item), "neither its name nor its files give a step");
  }
  return judgement.is_finished;
}

}  // namespace

std::optional<Origin> structure_of(const Folder& folder) {
  std::vector<std::string> names;
  for (const auto& [name, file] : folder.files) {
    if (name.find('/') == std::string::npos) names.push_back(name);
  }
  return match_structure(names);
}

std::optional<Item> recognise(Storage& storage, const Entry& entry, const std::string& path) {
  if (entry.name.starts_with(kRemovingPrefix)) {
    return Item{entry.name,
                Origin::derail,
                Condition::leftover,
                {-1, path},
                "a prune is removing it, or was stopped"};
  }
  auto match = match_name(entry.name);
  const bool is_lightning = entry.name.ends_with(".ckpt") && !entry.name.starts_with('.');
  if (is_lightning && (!match || match->layout != Origin::lightning)) match = {Origin::lightning};
  Item item{entry.name,
            match ? match->layout : Origin::deepspeed,
            Condition::incomplete,
            {match ? match->step.value_or(-1) : -1, path}};
  if (entry.kind == EntryKind::directory)
    return recognise_directory(storage, std::move(item), match);
  if (match && entry.kind == EntryKind::symlink)
    return ignored_item(std::move(item), "it is a symlink");
  if (!is_lightning || entry.kind != EntryKind::file) return std::nullopt;
  item.folder = list_single_file(storage, path);
  if (item.folder.files.empty()) return std::nullopt;
  item.info.size_bytes = item.folder.size_bytes();
  return item;
}

void judge_items(Storage& storage, std::vector<Item>& items) {
  settle_layouts(items);
  std::map<std::string, bool> finished;
  for (Item& item : items) {
    if (item.condition != Condition::incomplete || !item.problem.empty()) continue;
    finished[item.name] = judge_by_itself(storage, item);
  }
  // By length too, so that "epoch_10" follows "epoch_9" where their steps are the same.
  std::ranges::sort(items, {}, [](const Item& item) {
    return std::tuple(item.info.step, item.name.size(), std::string_view(item.name));
  });
  std::map<std::pair<Origin, std::string>, std::vector<Item*>> runs;
  for (Item& item : items) {
    if (item.is_well_named() && finished.contains(item.name)) {
      runs[{item.layout, item.series()}].push_back(&item);
    }
  }
  for (const auto& [key, run] : runs) {
    std::vector<Sibling> siblings;
    for (const Item* item : run) siblings.push_back({&item->folder, item->contents.has_all_ranks});
    const std::vector<Lack> lacks = compare_siblings(key.first, siblings);
    for (std::size_t index = 0; index < run.size(); ++index) {
      Item& item = *run[index];
      if (item.problem.empty()) item.problem = lacks[index].problem;
      if (item.problem.empty()) {
        item.condition = Condition::complete;
      } else if (finished.at(item.name) && !lacks[index].may_still_come) {
        item.condition = Condition::damaged;
      }
    }
  }
}

}  // namespace derail
