#include "model/checkpoint/foreign/siblings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "model/checkpoint/foreign/file_checks.h"
#include "model/env/files.h"
#include "model/env/probe.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// When a checkpoint lacks a group of files.
enum class Expect : std::uint8_t {
  some,         ///< It has none of them, and a sibling has.
  all,          ///< It has only a part of those that a sibling has, or none.
  all_or_none,  ///< It has only a part.
  each_rank,    ///< As `all`, unless the number of ranks has changed.
  once_begun,   ///< It has none, and an earlier sibling has.
  nothing,      ///< Never: the checkpoint itself says which it needs.
};

struct Group {
  Origin layout;
  Expect expect;
  std::string_view patterns;
};

constexpr Group kGroups[] = {
    {Origin::tzrec, Expect::once_begun, "optimizer/*"},
    {Origin::tzrec, Expect::once_begun, "dataloader_state.json"},

    {Origin::torchtitan, Expect::all_or_none, "model_*.pt"},
    {Origin::torchtitan, Expect::all_or_none, "optimizer_*.pt"},
    {Origin::torchtitan, Expect::nothing, "*"},

    {Origin::huggingface, Expect::some,
     "optimizer.* optimizer_* rank*-optimizer.pt global_step*/*"},
    {Origin::huggingface, Expect::all_or_none, "optimizer_*_rank*.bin rank*-optimizer.pt"},
    {Origin::huggingface, Expect::some, "scheduler.pt"},
    {Origin::huggingface, Expect::each_rank, "rng_state*.pth"},
    {Origin::huggingface, Expect::some, "training_args.bin"},
    {Origin::huggingface, Expect::some, "model.safetensors* pytorch_model.bin*"},
    {Origin::huggingface, Expect::some, "config.json"},
    {Origin::huggingface, Expect::some, "adapter_config.json"},
    {Origin::huggingface, Expect::all, "pytorch_model_fsdp*"},
    {Origin::huggingface, Expect::all, "*adapter_model.*"},
    {Origin::huggingface, Expect::nothing, "model*.safetensors pytorch_model*.bin"},

    {Origin::accelerate, Expect::some, "model.safetensors"},
    {Origin::accelerate, Expect::all, "model_[0-9]*.safetensors pytorch_model_*"},
    {Origin::accelerate, Expect::all, "*/diffusion_pytorch_model*"},
    {Origin::accelerate, Expect::some, "pytorch_model/*"},
    {Origin::accelerate, Expect::all, "optimizer*"},
    {Origin::accelerate, Expect::all, "scheduler*.bin"},
    {Origin::accelerate, Expect::all, "sampler*.bin dl_state_dict*.bin"},
    {Origin::accelerate, Expect::some, "scaler.pt"},
    {Origin::accelerate, Expect::all, "custom_checkpoint_*.pkl"},
    {Origin::accelerate, Expect::each_rank, "random_states_*.pkl"},

    {Origin::deepspeed, Expect::all, "layer_*"},
    {Origin::deepspeed, Expect::all, "expp_rank_*"},
    {Origin::deepspeed, Expect::all_or_none, "mp_rank_*"},
    {Origin::deepspeed, Expect::nothing, "*zero_pp_rank_*"},

    {Origin::orbax, Expect::once_begun, kOrbaxCommitFile},
    {Origin::orbax, Expect::some, kOrbaxMetadataFile},
    {Origin::orbax, Expect::some, "*/*"},

    {Origin::megatron, Expect::all_or_none, "mp_rank_*"},
    {Origin::megatron, Expect::all_or_none, "common.pt metadata.json"},
    {Origin::megatron, Expect::once_begun, "metadata.json"},

    {Origin::verl, Expect::some, "actor/model*"},
    {Origin::verl, Expect::some, "actor/optim* optim*"},
    {Origin::verl, Expect::some, "actor/extra* extra*"},
    {Origin::verl, Expect::some, "critic/model*"},
    {Origin::verl, Expect::some, "critic/optim*"},
    {Origin::verl, Expect::some, "critic/extra*"},
    {Origin::verl, Expect::all, "data.pt data_*.pt"},
    {Origin::verl, Expect::all_or_none, "*dist_ckpt/*"},
    {Origin::verl, Expect::once_begun, "*ckpt_contents.json"},
    {Origin::verl, Expect::nothing, "*_world_size_*"},
};

using FileNames = std::set<std::string>;

/// The metadata beside them lists these, and their number changes with that of the ranks.
bool is_listed_elsewhere(const std::string& name) { return name.ends_with(".distcp"); }

/// Whether their numbers run from 0 with no gap, as those of a smaller world do.
bool are_first_ranks(const FileNames& names) {
  return std::ranges::all_of(names, [&](const std::string& name) {
    return std::cmp_less(number_after(name, "_"), names.size());
  });
}

class SiblingComparison {
 public:
  SiblingComparison(Origin layout, std::span<const Sibling> series)
      : layout_(layout), series_(series), lacks_(series.size()) {}

  std::vector<Lack> run() && {
    for (const Group& group : kGroups) {
      if (group.layout == layout_ && group.expect != Expect::nothing) compare(group);
    }
    compare_offloaded_tensors();
    for (std::size_t index = 2; index < series_.size(); ++index) compare_unknown_files(index);
    return std::move(lacks_);
  }

 private:
  const Folder& folder(std::size_t index) const { return *series_[index].folder; }

  void report(std::size_t index, const std::string& name, std::size_t witness,
              bool may_still_come) {
    if (!lacks_[index].problem.empty()) return;
    lacks_[index] = {fmt::format("{} is missing, though {} has one", folder(index).path_of(name),
                                 base_name(folder(witness).path)),
                     may_still_come};
  }

  void compare(const Group& group) {
    std::vector<FileNames> held(series_.size());
    // A long run has few different sets, so this keeps the work linear.
    std::map<FileNames, std::size_t> first_holder;
    for (std::size_t index = 0; index < series_.size(); ++index) {
      for (const auto& [name, file] : folder(index).files) {
        if (!is_listed_elsewhere(name) && matches_any(group.patterns, name))
          held[index].insert(name);
      }
      if (!held[index].empty()) first_holder.try_emplace(held[index], index);
    }
    for (std::size_t index = 0; index < series_.size(); ++index) {
      if (!may_lack(group.expect, held, index)) continue;
      const FileNames& own = held[index];
      for (const auto& [theirs, witness] : first_holder) {
        if (group.expect == Expect::once_begun && witness > index) continue;
        if (theirs.size() <= own.size() || !std::ranges::includes(theirs, own)) continue;
        const auto missing = std::ranges::mismatch(theirs, own).in1;
        report(index, *missing, witness, group.expect == Expect::once_begun);
        break;
      }
    }
  }

  bool may_lack(Expect expect, const std::vector<FileNames>& held, std::size_t index) const {
    const FileNames& own = held[index];
    if (own.empty()) return expect != Expect::all_or_none;
    if (expect != Expect::each_rank) return expect == Expect::all || expect == Expect::all_or_none;
    // Two in a row with the same ranks are taken for a change. Tools resume without these files.
    const bool like_a_neighbour = (index > 0 && held[index - 1] == own) ||
                                  (index + 1 < held.size() && held[index + 1] == own);
    const bool is_smaller_world = like_a_neighbour && are_first_ranks(own);
    if (like_a_neighbour && !is_smaller_world)
      probe<"corner: two saves lack the same early rank">();
    return !series_[index].has_all_ranks.value_or(is_smaller_world);
  }

  /// They are bare bytes. But DeepSpeed resumes from them only with the same ranks, so all saves of
  /// a run have the same names and sizes.
  void compare_offloaded_tensors() {
    struct Largest {
      std::uint64_t size_bytes = 0;
      std::size_t holder = 0;
    };
    std::map<std::string, Largest> largest;
    // By path from the tag's folder, which may lie inside another tool's checkpoint.
    std::vector<std::map<std::string, std::uint64_t>> sizes(series_.size());
    for (std::size_t index = 0; index < series_.size(); ++index) {
      for (const auto& [name, file] : folder(index).files) {
        const std::size_t start = name.find(kOffloadFolder);
        if (start == std::string::npos || !name.ends_with(".swp")) continue;
        sizes[index][name.substr(start)] = file.size_bytes;
        Largest& most = largest[name.substr(start)];
        if (file.size_bytes >= most.size_bytes) most = {file.size_bytes, index};
      }
    }
    for (std::size_t index = 0; index < series_.size(); ++index) {
      for (const auto& [name, most] : largest) {
        const auto own = sizes[index].find(name);
        if (own == sizes[index].end()) {
          report(index, name, most.holder, true);
        } else if (own->second < most.size_bytes && lacks_[index].problem.empty()) {
          lacks_[index] = {fmt::format("{} has {}, though that of {} has {}",
                                       folder(index).path_of(name), counted(own->second, "byte"),
                                       base_name(folder(most.holder).path), most.size_bytes),
                           true};
        }
      }
    }
  }

  /// A script's own state, such as "ema.pt". People also put files in a checkpoint afterwards, so
  /// this takes more evidence: the two before have it, and so has the next, if there is one.
  void compare_unknown_files(std::size_t index) {
    for (const auto& file : folder(index - 1).files) {
      const std::string& name = file.first;
      if (folder(index).has_file(name) || !folder(index - 2).has_file(name)) continue;
      if (index + 1 < series_.size() && !folder(index + 1).has_file(name)) continue;
      if (is_unknown_state(folder(index), name)) report(index, name, index - 1, false);
    }
  }

  bool is_unknown_state(const Folder& lacking, const std::string& name) const {
    // Orbax's arrays have no ending, and a save may leave out a whole item.
    if (layout_ == Origin::orbax) {
      const std::size_t slash = name.find('/');
      return slash != std::string::npos && lacking.has_below(name.substr(0, slash + 1));
    }
    if (is_listed_elsewhere(name) || !matches_any(kStateFiles, name)) return false;
    return std::ranges::none_of(kGroups, [&](const Group& group) {
      return group.layout == layout_ && matches_any(group.patterns, name);
    });
  }

  Origin layout_;
  std::span<const Sibling> series_;
  std::vector<Lack> lacks_;
};

}  // namespace

std::vector<Lack> compare_siblings(Origin layout, std::span<const Sibling> series) {
  return SiblingComparison(layout, series).run();
}

bool has_rule_for(Origin layout, const std::string& name) {
  return is_listed_elsewhere(name) || std::ranges::any_of(kGroups, [&](const Group& group) {
           // A lone star says only that no other file proves damage.
           return group.layout == layout && group.patterns != "*" &&
                  matches_any(group.patterns, name);
         });
}

}  // namespace derail
