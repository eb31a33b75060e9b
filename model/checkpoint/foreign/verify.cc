#include "model/checkpoint/foreign/verify.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

FileChecks check_item(const Env& env, const Item& item) {
  if (item.layout == Origin::derail) {
    return {{"a checksum of every byte"}, verify_checkpoint(*open_checkpoint(env, item.info.path))};
  }
  const auto storage = env.open_storage();
  FileChecks checks = check_files(*storage, item.folder);
  if (!checks.problems.empty() && list_folder(*storage, item.info.path).files.empty()) {
    throw CheckpointGone(item.info.path);
  }
  return checks;
}

Verified verify_item(const Env& env, const Item& item) {
  const auto failed = [&](Soundness soundness, std::string problem) {
    return Verified{item, soundness, {.problems = {std::move(problem)}}};
  };
  if (item.condition == Condition::newer_format) return failed(Soundness::unreadable, item.problem);
  if (!item.is_complete()) return failed(Soundness::damaged, item.problem);
  try {
    FileChecks checks = check_item(env, item);
    return {item, checks.problems.empty() ? Soundness::whole : Soundness::damaged,
            std::move(checks)};
  } catch (const CheckpointGone&) {
    return {item, Soundness::gone};
  } catch (const CheckpointDamaged& error) {
    return failed(Soundness::damaged, error.what());
  } catch (const Error& error) {
    return failed(Soundness::unreadable, error.what());
  }
}

const Item* named_by_latest(const Inventory& inventory) {
  const auto found = std::ranges::find(inventory.items, *inventory.deepspeed_latest, &Item::name);
  return found == inventory.items.end() || !found->is_well_named() ? nullptr : &*found;
}

std::string problem_with_latest(const Env& env, const Inventory& inventory) {
  if (!inventory.deepspeed_latest || named_by_latest(inventory) != nullptr) return {};
  const std::vector<Origin> layouts = inventory.layouts();
  // Other tools' users keep files of that name too.
  if (!layouts.empty() && std::ranges::count(layouts, Origin::deepspeed) == 0) return {};
  const std::string path = join_path(inventory.directory, kDeepSpeedLatestFile);
  const std::string& tag = *inventory.deepspeed_latest;
  if (tag.empty()) return path + " is empty";
  // A tag may be any name.
  const auto storage = env.open_storage();
  const std::vector<Entry> entries = storage->list(inventory.directory);
  if (std::ranges::count(entries, tag, &Entry::name) > 0) return {};
  return fmt::format("{} names \"{}\", which is not there", path, shortened(tag));
}

const Item* taken_by_its_tool(const Inventory& inventory, Origin layout) {
  if (layout == Origin::deepspeed) {
    return inventory.deepspeed_latest ? named_by_latest(inventory) : nullptr;
  }
  const Item* taken = nullptr;
  for (const Item& item : inventory.items) {
    if (item.layout != layout || !item.is_well_named()) continue;
    // Ours are never partial under their name, so one that is has been harmed.
    if (layout == Origin::derail && !item.is_complete()) return &item;
    const bool passed_over =
        (layout == Origin::torchtitan && completion_marks(item.folder).empty()) ||
        (layout == Origin::orbax && !item.is_complete());
    if (!passed_over && (taken == nullptr || item.info.sequence >= taken->info.sequence))
      taken = &item;
  }
  return taken;
}

}  // namespace

Verification verify_directory(const Env& env, const std::string& directory,
                              std::optional<Step> step) {
  const Inventory inventory = take_inventory(env, directory);
  Verification verification;
  for (const Item& item : inventory.items) {
    if (step && item.info.step != *step) continue;
    if (item.is_well_named()) {
      verification.checkpoints.push_back(verify_item(env, item));
    } else {
      verification.passed_over.push_back(item);
    }
  }
  if (std::string problem = step ? "" : problem_with_latest(env, inventory); !problem.empty()) {
    verification.problems.push_back(std::move(problem));
  }
  return verification;
}

Resumable check_resumable(const Env& env, const std::string& directory) {
  const auto storage = env.open_storage();
  if (storage->file_system() != nullptr ? !storage->stat(directory)
                                        : storage->list(directory).empty()) {
    return {};
  }
  const Inventory inventory = take_inventory(env, directory);
  Resumable result{.problem = problem_with_latest(env, inventory)};
  for (const Origin layout : inventory.layouts()) {
    const Item* item = taken_by_its_tool(inventory, layout);
    if (item == nullptr || !result.problem.empty()) continue;
    result.step = std::max(result.step.value_or(0), item->info.step);
    const FileChecks checks = verify_item(env, *item).checks;
    if (checks.problems.empty()) continue;
    result = {item->info.step,
              fmt::format("a resume would take {}, but {}", item->name, checks.problems[0])};
  }
  return result;
}

}  // namespace derail
