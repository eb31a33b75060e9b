#include "model/checkpoint/foreign/verify.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/foreign/nans.h"
#include "model/checkpoint/format/shard_index.h"
#include "model/checkpoint/store/restore.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// An open window may hold NaN, for an update that will be skipped. A NaN in the moments is in the
/// weights too.
bool is_gradient_or_moment(const StoredTensor& tensor) {
  const std::string_view kind = std::string_view(tensor.name).substr(0, tensor.name.find('/'));
  return kind == name_of(StateKind::gradient) || kind == name_of(StateKind::first_moment) ||
         kind == name_of(StateKind::second_moment);
}

void check_our_values(Storage& storage, const std::string& path) {
  const auto reader = storage.open(path);
  SafetensorsHeader header;
  // The manager takes any bytes under any name.
  problem_of([&] { header = read_safetensors_header(*reader, path); });
  for (const StoredTensor& tensor : header.tensors) {
    if (!is_gradient_or_moment(tensor)) require_no_nan(*reader, tensor, path);
  }
}

FileChecks check_ours(const Env& env, const Item& item, CheckDepth depth) {
  const auto reader = open_again(RetryingStorage(env), item.info);
  FileChecks checks{{"a checksum of every byte"}, verify_checkpoint(*reader)};
  if (depth != CheckDepth::values) return checks;
  const auto storage = env.open_storage();
  for (const CheckpointFile& file : reader->files()) {
    if (!checks.problems.empty() || !file.name.ends_with(".safetensors")) continue;
    std::string problem =
        problem_of([&] { check_our_values(*storage, reader->path_of(file.name)); });
    if (!problem.empty()) checks.problems.push_back(std::move(problem));
  }
  return checks;
}

FileChecks check_item(const Env& env, const Item& item, CheckDepth depth) {
  if (item.layout == Origin::derail) return check_ours(env, item, depth);
  const auto storage = env.open_storage();
  FileChecks checks;
  if (item.condition != Condition::incomplete) {
    checks = check_files(*storage, item.folder, depth);
  }
  if (!item.problem.empty() && std::ranges::count(checks.problems, item.problem) == 0) {
    checks.problems.insert(checks.problems.begin(), item.problem);
  }
  if (checks.problems.empty() || item.folder.files.empty()) return checks;
  const Folder now = item.folder.is_single_file() ? list_single_file(*storage, item.info.path)
                                                  : list_folder(*storage, item.info.path);
  if (now.files.empty()) throw CheckpointGone(item.info.path);
  return checks;
}

const Item* named_by(const Pointer& pointer, const Inventory& inventory) {
  const auto found = std::ranges::find_if(inventory.items, [&](const Item& item) {
    return item.is_well_named() && pointer.names(item);
  });
  return found == inventory.items.end() ? nullptr : &*found;
}

std::string problem_with(const Pointer& pointer, const Inventory& inventory) {
  if (named_by(pointer, inventory) != nullptr) return {};
  const std::vector<Origin> layouts = inventory.layouts();
  // Other tools' users keep files of that name too.
  if (!layouts.empty() &&
      std::ranges::none_of(layouts, [&](Origin layout) { return pointer.is_read_by(layout); })) {
    return {};
  }
  const std::string path = join_path(inventory.directory, pointer.file);
  if (pointer.text.empty()) return path + " is empty";
  const bool is_there = std::ranges::count(inventory.other_entries, pointer.text + '/') > 0;
  // Megatron's "release" has converted weights, and a symlink is not followed.
  if ((is_there && pointer.file == kIterationFile) ||
      std::ranges::count(inventory.items, pointer.text, &Item::name) > 0) {
    return {};
  }
  return fmt::format("{} names \"{}\", which {}", path, shortened(pointer.text),
                     is_there ? "has none of DeepSpeed's files" : "is not there");
}

std::vector<std::string> problems_with_pointers(const Inventory& inventory) {
  std::vector<std::string> problems;
  for (const Pointer& pointer : inventory.pointers) {
    std::string problem = problem_with(pointer, inventory);
    if (!problem.empty()) problems.push_back(std::move(problem));
  }
  return problems;
}

const Item* taken_by_its_tool(const Inventory& inventory, Origin layout) {
  if (layout == Origin::deepspeed || layout == Origin::megatron || layout == Origin::verl) {
    for (const Pointer& pointer : inventory.pointers) {
      if (pointer.is_read_by(layout)) return named_by(pointer, inventory);
    }
    return nullptr;
  }
  const Item* taken = nullptr;
  for (const Item& item : inventory.items) {
    if (item.layout != layout || !item.is_well_named()) continue;
    // Ours are never partial under their name, so one that is has been harmed.
    if (layout == Origin::derail && !item.is_complete()) return &item;
    if (layout == Origin::lightning && item.name == "last.ckpt") return &item;
    const bool passed_over =
        (layout == Origin::torchtitan && completion_marks(item.folder).empty()) ||
        (layout == Origin::orbax && item.condition == Condition::incomplete);
    if (!passed_over && (taken == nullptr || item.info.sequence >= taken->info.sequence))
      taken = &item;
  }
  return taken;
}

}  // namespace

Verified verify_item(const Env& env, const Item& item, CheckDepth depth) {
  const auto failed = [&](Soundness soundness, std::string problem) {
    return Verified{item, soundness, {.problems = {std::move(problem)}}};
  };
  if (item.condition == Condition::newer_format) return failed(Soundness::unreadable, item.problem);
  if (item.layout == Origin::derail && !item.is_complete()) {
    return failed(Soundness::damaged, item.problem);
  }
  try {
    FileChecks checks = check_item(env, item, depth);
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
  verification.other_entries = inventory.other_entries;
  if (!step) verification.problems = problems_with_pointers(inventory);
  return verification;
}

Resumable check_resumable(const Env& env, const std::string& directory) {
  const auto storage = env.open_storage();
  if (storage->file_system() != nullptr ? !storage->stat(directory)
                                        : storage->list(directory).empty()) {
    return {};
  }
  const Inventory inventory = take_inventory(env, directory);
  Resumable result;
  if (const auto problems = problems_with_pointers(inventory); !problems.empty()) {
    result.problem = problems.front();
  }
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
