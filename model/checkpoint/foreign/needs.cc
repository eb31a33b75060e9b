#include "model/checkpoint/foreign/needs.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "model/checkpoint/foreign/file_checks.h"
#include "model/checkpoint/foreign/python_json.h"
#include "model/checkpoint/foreign/torch_file.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// With its '/', or empty for a file directly in the folder.
std::string directory_of(const std::string& name) { return name.substr(0, name.rfind('/') + 1); }

/// Each check throws Error for the first thing that is wrong.
class NeedsChecker {
 public:
  NeedsChecker(Storage& storage, const Folder& folder, Judgement& judgement)
      : storage_(storage), folder_(folder), judgement_(judgement), contents_(judgement.contents) {}

  void check(Origin layout) {
    if (folder_.has_file(kUnfinishedFile)) {
      throw Error(folder_.path_of(kUnfinishedFile) + " says that its save has not finished");
    }
    check_layout(layout);
    check_parts_of_other_tools(layout);
    const FileChecks files = check_files(storage_, folder_, CheckDepth::structure);
    if (!files.problems.empty()) throw Error(files.problems.front());
    if (layout == Origin::torchtitan) {
      contents_.has_optimizer = files.lists_optimizer || folder_.find("optimizer_*");
    } else if (layout == Origin::huggingface) {
      count_trainer_ranks();
    }
  }

 private:
  void check_layout(Origin layout) {
    switch (layout) {
      case Origin::derail:
        throw std::invalid_argument("the manifest says whether a checkpoint of derail's is whole");
      case Origin::tzrec:
        return check_tzrec();
      case Origin::torchtitan:
        return check_torchtitan();
      case Origin::huggingface:
        return check_huggingface();
      case Origin::deepspeed:
        return check_deepspeed("");
      case Origin::orbax:
        return check_orbax();
      case Origin::accelerate:
        return check_accelerate();
      case Origin::lightning:
        return check_lightning();
      case Origin::megatron:
        return check_megatron();
      case Origin::verl:
        return check_verl();
    }
  }

  void require(const std::string& name) const {
    const auto found = folder_.files.find(name);
    if (found != folder_.files.end() && found->second.size_bytes > 0) return;
    throw Error(fmt::format("{} is {}", folder_.path_of(name),
                            found == folder_.files.end() ? "missing" : "empty"));
  }

  /// `usual` is the one to name if none is there.
  void require_any(std::string_view patterns, const std::string& usual) const {
    require(folder_.find(patterns).value_or(usual));
  }

  /// Those that have a file whose own name matches.
  std::set<std::string> directories_with(std::string_view patterns) const {
    std::set<std::string> directories;
    for (const auto& [name, file] : folder_.files) {
      if (matches_any(patterns, base_name(name))) directories.insert(directory_of(name));
    }
    return directories;
  }

  /// Most tools leave a part of the saving to DeepSpeed or torch.distributed.checkpoint.
  void check_parts_of_other_tools(Origin layout) {
    const std::set<std::string> described = directories_with("*.metadata");
    for (const std::string& directory : directories_with("*.distcp")) {
      if (!described.contains(directory)) require(directory + ".metadata");
    }
    if (layout == Origin::deepspeed) return;
    for (const std::string& directory : directories_with("*mp_rank_*_states.pt")) {
      check_deepspeed(directory);
    }
  }

  void check_tzrec() {
    require("model/.metadata");
    if (folder_.has_below("optimizer/") ||
        std::ranges::count(folder_.directories, "optimizer") > 0) {
      require("optimizer/.metadata");
    }
    if (folder_.has_file("dataloader_state.json")) require("dataloader_state.json");
    judgement_.is_finished = true;
  }

  void check_torchtitan() {
    require_any(".metadata model.safetensors.index.json metadata.pkl", ".metadata");
    judgement_.is_finished = true;
    if (folder_.has_file("metadata.pkl")) require_any("model*", "model_0.pt");
  }

  void check_huggingface() {
    require(kTrainerStateFile);
    scan_python_json(
        storage_, folder_.path_of(kTrainerStateFile), [&](auto keys, const auto& leaf) {
          const auto* text = std::get_if<std::string_view>(&leaf);
          if (text != nullptr && keys.size() == 1 && keys[0] == "best_model_checkpoint") {
            contents_.best.emplace_back(*text);
          }
        });
    judgement_.is_finished = true;
    require_any(
        "model.safetensors model.safetensors.index.json pytorch_model.bin "
        "pytorch_model.bin.index.json *adapter_model.safetensors *adapter_model.bin "
        "pytorch_model_fsdp*.bin pytorch_model_fsdp*/.metadata global_step*/*_model_states.pt",
        "model.safetensors");
    if (folder_.find("global_step*/*")) {
      const std::string latest(kDeepSpeedLatestFile);
      require(latest);
      const std::string tag = read_pointer_file(storage_, folder_.path_of(latest));
      if (!folder_.has_below(tag + '/')) {
        throw Error(fmt::format("{} names \"{}\", which is not there", folder_.path_of(latest),
                                shortened(tag)));
      }
    } else if (folder_.find("scheduler.pt rng_state*.pth")) {
      // Without both, the Trainer would start the optimizer afresh, and say nothing.
      require_any("optimizer.pt* optimizer*.bin optimizer_*/.metadata rank*-optimizer.pt",
                  "optimizer.pt");
      require("scheduler.pt");
    }
  }

  /// So that a run which goes on with fewer ranks is not taken for one that lost files.
  void count_trainer_ranks() {
    if (!folder_.has_file("training_args.bin")) return;
    Step ranks = 0;
    const auto visit = [&](std::string_view key, const PickledValue& value) {
      if (key == "num_processes") ranks = value.integer.value_or(0);
    };
    problem_of([&] { scan_torch_file(storage_, folder_.path_of("training_args.bin"), visit); });
    if (ranks < 1) return;
    Step found = 0;
    while (folder_.has_file(fmt::format("rng_state_{}.pth", found))) ++found;
    contents_.has_all_ranks = ranks == 1 ? folder_.has_file("rng_state.pth") : found >= ranks;
  }

  void check_accelerate() {
    require_any("random_states_*.pkl", "random_states_0.pkl");
    judgement_.is_finished = true;
    // A hook may save the weights under a name of its own.
    require_any("*.safetensors *model*.bin *weights*.bin pytorch_model*/*", "model.safetensors");
    if (folder_.find("scheduler*.bin") && !folder_.has_below("pytorch_model/")) {
      require_any("optimizer*.bin optimizer_*/.metadata", "optimizer.bin");
    }
  }

  /// No file lists the others, but the model's state says how many ranks there were.
  void check_deepspeed(const std::string& directory) {
    const std::string sharded = directory + "zero_pp_rank_0_mp_rank_00_model_states.pt";
    bool is_stage_3 = false;
    Step model_ranks = 1;
    for (const auto& [name, file] : folder_.files) {
      if (directory_of(name) != directory || !matches_any("*mp_rank_*_states.pt", name)) continue;
      is_stage_3 |= matches_any("zero_pp_rank_*_model_states.pt", base_name(name));
      // The count that is stored leaves out the stages of a pipeline.
      model_ranks =
          std::max(model_ranks - 1, std::min<Step>(number_after(name, "mp_rank_"), 1 << 20)) + 1;
    }
    const std::string first = is_stage_3 ? sharded : directory + "mp_rank_00_model_states.pt";
    require(first);
    bool has_zero_state = false;
    bool has_module = true;
    Step data_ranks = 1;
    bool is_in_optimizer_offload = false;
    bool has_nvme_offload = false;
    scan_torch_file(storage_, folder_.path_of(first), [&](auto key, const PickledValue& value) {
      if (key == "param_shapes") has_zero_state = !value.is_none;
      if (key == "module") has_module = !value.is_none;
      // From its copy of the config.
      if (key == "offload_optimizer" || key == "offload_param") {
        is_in_optimizer_offload = key == "offload_optimizer";
      }
      has_nvme_offload |= is_in_optimizer_offload && key == "device" && value.text == "nvme";
      if (!value.integer || *value.integer < 0) return;
      if (key == "dp_world_size") data_ranks = *value.integer;
      if (key == "mp_world_size") model_ranks = std::max(model_ranks, *value.integer);
      if (key == "global_steps") contents_.step = value.integer;
    });
    if (!has_module && !is_stage_3 && !folder_.has_below(directory + "layer_")) {
      require(directory + "layer_00-model_states.pt");
    }
    for (Step model_rank = 0; model_rank < model_ranks; ++model_rank) {
      if (!is_stage_3)
        require(fmt::format("{}mp_rank_{:02}_model_states.pt", directory, model_rank));
      for (Step rank = 0; has_zero_state && rank < data_ranks; ++rank) {
        const std::string stem = fmt::format("zero_pp_rank_{}_mp_rank_{:02}", rank, model_rank);
        if (is_stage_3) require(fmt::format("{}{}_model_states.pt", directory, stem));
        if (folder_.has_file(fmt::format("{}bf16_{}_optim_states.pt", directory, stem))) continue;
        require(fmt::format("{}{}_optim_states.pt", directory, stem));
      }
      if (is_stage_3 && !has_zero_state) break;
    }
    if (has_nvme_offload && is_stage_3 && has_zero_state) {
      check_offloaded_tensors(directory + std::string(kOffloadFolder), model_ranks * data_ranks);
    }
  }

  /// Nothing lists them, so only siblings show that a rank has not copied all of its own.
  void check_offloaded_tensors(const std::string& directory, Step ranks) const {
    // Early versions have no folder for each rank.
    const bool is_flat = folder_.has_below(directory) && !folder_.has_below(directory + "rank");
    for (Step rank = 0; !is_flat && rank < ranks; ++rank) {
      const std::string own = fmt::format("{}rank{:02}/", directory, rank);
      if (folder_.has_below(own)) continue;
      throw Error(folder_.path_of(own) +
                  " has no files, though the optimizer is offloaded to NVMe");
    }
  }

  void check_orbax() {
    if (!folder_.has_file(kOrbaxCommitFile)) {
      // Where Orbax cannot rename, it writes under the final name from the start.
      if (storage_.file_system() == nullptr) require(kOrbaxCommitFile);
      if (!folder_.has_file(kOrbaxMetadataFile)) require(kOrbaxMetadataFile);
      for (const std::string& name : folder_.directories) {
        if (name.find(kOrbaxTemporary) == std::string::npos) continue;
        throw Error(fmt::format("{} was never renamed", folder_.path_of(name)));
      }
    }
    judgement_.is_finished = true;
    if (folder_.has_file(kOrbaxMetadataFile)) {
      scan_python_json(storage_, folder_.path_of(kOrbaxMetadataFile), [&](auto keys, const auto&) {
        if (keys.size() == 2 && keys[0] == "item_handlers") check_orbax_item(keys[1] + '/');
      });
    }
    std::set<std::string> stores = directories_with("manifest.ocdbt");
    for (const auto& [name, file] : folder_.files) {
      if (base_name(name) != kOrbaxCommitFile && name.find('/') != std::string::npos) require(name);
      const std::string directory = directory_of(name);
      if (!matches_any("*ocdbt.*/d/", directory)) continue;
      // The store of one process, and the one in which all are merged.
      const std::string own = directory.substr(0, directory.size() - 2);
      stores.insert({own, directory_of(own.substr(0, own.size() - 1))});
    }
    for (const std::string& store : stores) check_ocdbt_store(store);
  }

  void check_orbax_item(const std::string& directory) const {
    const bool has_data = std::ranges::any_of(folder_.files, [&](const auto& file) {
      const std::string base = base_name(file.first);
      return file.first.starts_with(directory) && base != kOrbaxCommitFile;
    });
    if (has_data) return;
    throw Error(fmt::format("{} has no data, though {} lists it",
                            folder_.path_of(shortened(directory, 200)), kOrbaxMetadataFile));
  }

  void check_ocdbt_store(const std::string& directory) const {
    require(directory + "manifest.ocdbt");
    if (!folder_.has_below(directory + "d/")) {
      throw Error(fmt::format("{} has no data files", folder_.path_of(directory + "d")));
    }
    const bool is_merged = !base_name(directory).starts_with("ocdbt.");
    // Early versions have a file "checkpoint" in its place.
    if (is_merged && !folder_.has_file(directory + "checkpoint")) require(directory + "_METADATA");
  }

  void check_lightning() {
    contents_.has_optimizer = false;
    bool has_version = false;
    scan_torch_file(storage_, folder_.path, [&](std::string_view key, const PickledValue& value) {
      has_version |= key == "pytorch-lightning_version";
      contents_.has_optimizer |= key == "optimizer_states";
      // The first, since a module's own state may use the name too.
      if (key == "global_step" && !contents_.step && value.integer >= 0)
        contents_.step = value.integer;
      if (key == "best_model_path" && value.text) contents_.best.emplace_back(*value.text);
    });
    judgement_.is_finished = true;
    if (!has_version || !contents_.step) {
      contents_.step.reset();
      throw Error(folder_.path + " was not written by Lightning's Trainer");
    }
  }

  void check_megatron() {
    if (!folder_.find("mp_rank_*/*")) {
      if (folder_.has_file("common.pt")) require("metadata.json");
      // The first is of torch.distributed.checkpoint, and the second of zarr.
      return require_any(".metadata */.zarray",
                         folder_.files.empty() ? "metadata.json" : ".metadata");
    }
    require_any("mp_rank_00*/model_*rng.pt", "mp_rank_00/model_optim_rng.pt");
    for (const std::string& directory : directories_with("*")) {
      if (!matches_any("mp_rank_*", directory) || folder_.has_file(directory + "model_rng.pt"))
        continue;
      require(directory + "model_optim_rng.pt");
    }
  }

  void check_verl() {
    require_any("*model_world_size_*.pt *dist_ckpt/.metadata *model/huggingface/*.safetensors",
                "actor/model_world_size_1_rank_0.pt");
    std::set<std::string> stems;
    for (const auto& [name, file] : folder_.files) {
      if (matches_any("*_world_size_*_rank_*.pt", name))
        stems.insert(name.substr(0, name.rfind('_')));
    }
    for (const std::string& stem : stems) {
      const Step ranks = number_after(stem, "_world_size_");
      for (Step rank = 0; rank < ranks; ++rank) require(fmt::format("{}_{}.pt", stem, rank));
    }
  }

  Storage& storage_;
  const Folder& folder_;
  Judgement& judgement_;
  Contents& contents_;
};

}  // namespace

Judgement judge_checkpoint(Storage& storage, Origin layout, const Folder& folder) {
  Judgement judgement;
  judgement.problem = problem_of([&] { NeedsChecker(storage, folder, judgement).check(layout); });
  return judgement;
}

}  // namespace derail
