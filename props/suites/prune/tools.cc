#include "props/suites/prune/tools.h"

#include <fmt/format.h>

#include <array>

#include "props/suites/prune/formats.h"

namespace derail::props::prune {
namespace {

class FileList {
 public:
  FileList(const Workload& workload, const Save& save) : workload_(workload), save_(save) {}

  std::vector<SavedFile> make() && {
    add_all();
    if (workload_.own_state) add("ema.pt", torch_bytes(), BlindSpot::own);
    return std::move(files_);
  }

 private:
  void add_all() {
    switch (workload_.tool) {
      case Tool::huggingface:
      case Tool::huggingface_sharded:
        return add_trainer();
      case Tool::tzrec:
        add_dcp("model/", "model.w");
        add_dcp("optimizer/", "state.w");
        return add("dataloader_state.json", R"({"part": 1})", BlindSpot::optional);
      case Tool::torchtitan:
        return add_dcp("", save_.weights_only ? "w" : "optimizer.w");
      case Tool::deepspeed:
      case Tool::deepspeed_tags:
      case Tool::deepspeed_legacy:
        add("mp_rank_00_model_states.pt", deepspeed_state(true));
        return add_for_each_rank("zero_pp_rank_{}_mp_rank_00_optim_states.pt");
      case Tool::deepspeed_nvme:
        add_for_each_rank("zero_pp_rank_{}_mp_rank_00_model_states.pt", deepspeed_state(true));
        add_for_each_rank("zero_pp_rank_{}_mp_rank_00_optim_states.pt");
        add_for_each_rank("offloaded_tensors/rank0{}/0.tensor.swp", std::string(tensor()));
        return add_for_each_rank("offloaded_tensors/rank0{}/0_exp_avg.tensor.swp",
                                 std::string(kTensorBytes));
      case Tool::deepspeed_pipeline:
        add_for_each_rank("layer_0{}-model_states.pt");
        return add_for_each_rank("mp_rank_0{}_model_states.pt", deepspeed_state(false));
      case Tool::orbax:
        return add_orbax();
      case Tool::accelerate:
        add("model.safetensors", safetensors_file(tensor()));
        add("optimizer.bin");
        add("scheduler.bin");
        add_for_each_rank("random_states_{}.pkl");
        if (workload_.ranks > 1) files_.back().blind_spot = BlindSpot::last_rank;
        return;
      case Tool::lightning:
        return add("", torch_bytes({{"global_step", save_.step},
                                    {"pytorch-lightning_version", "2"},
                                    {save_.weights_only ? "state_dict" : "optimizer_states", 1}}));
      case Tool::megatron:
        add_for_each_rank("mp_rank_0{}/distrib_optim.pt");
        return add_for_each_rank("mp_rank_0{}/model_optim_rng.pt");
      case Tool::megatron_dist:
        add("common.pt");
        add_dcp("", "optimizer.w");
        return add("metadata.json", R"({"sharded_backend": "torch_dist"})");
      case Tool::verl:
        for (const char* part : {"model", "optim", "extra_state"}) {
          add_for_each_rank(
              fmt::format("actor/{}_world_size_{}_rank_{{}}.pt", part, workload_.ranks));
        }
        return add("data.pt");
    }
  }

  std::string_view tensor() const { return save_.diverged ? kDivergedBytes : kTensorBytes; }

  std::string torch_bytes(const PickleItems& items = {}) const {
    // Its weights are in the offloaded files alone.
    if (workload_.tool == Tool::deepspeed_nvme) return torch_file(items);
    return workload_.tool == Tool::deepspeed_legacy ? legacy_torch_file(items, tensor())
                                                    : torch_file(items, tensor());
  }

  void add(std::string name) { add(std::move(name), torch_bytes()); }
  void add(std::string name, std::string bytes, BlindSpot spot = BlindSpot::none) {
    files_.push_back({std::move(name), std::move(bytes), spot});
  }

  void add_for_each_rank(const std::string& pattern) { add_for_each_rank(pattern, torch_bytes()); }
  void add_for_each_rank(const std::string& pattern, const std::string& bytes) {
    for (std::int64_t rank = 0; rank < workload_.ranks; ++rank) {
      add(fmt::format(fmt::runtime(pattern), rank), bytes);
    }
  }

  /// torch.distributed.checkpoint. Each rank's file has two tensors, so half of it is a whole zip.
  void add_dcp(const std::string& directory, const std::string& key) {
    const std::string bytes = torch_file() + torch_bytes();
    const std::int64_t half = std::ssize(bytes) / 2;
    PickleItems index{{key, 0}};
    for (std::int64_t rank = 0; rank < workload_.ranks; ++rank) {
      const std::string name = fmt::format("__{}_0.distcp", rank);
      add(directory + name, bytes);
      for (const std::int64_t offset : {std::int64_t{0}, half}) {
        index.insert(index.end(), {{"relative_path", name}, {"offset", offset}, {"length", half}});
      }
    }
    add(directory + ".metadata", pickled(index));
  }

  void add_trainer() {
    if (workload_.tool == Tool::huggingface) {
      add("model.safetensors", safetensors_file(tensor()));
    } else {
      add("model-1.safetensors", safetensors_file(tensor()));
      add("model-2.safetensors", safetensors_file(tensor()));
      add("model.safetensors.index.json",
          R"({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})");
    }
    add("training_args.bin", torch_file({{"num_processes", workload_.ranks}}));
    // Only the weights show that this one has diverged.
    add("optimizer.pt", torch_file());
    add("scheduler.pt", torch_file());
    add_for_each_rank(workload_.ranks == 1 ? "rng_state.pth" : "rng_state_{}.pth", torch_file());
    add("trainer_state.json", trainer_state());
  }

  /// The training loss is best where the eval loss is worst.
  std::string trainer_state() const {
    std::string history;
    const auto log = [&](const Save& save) {
      if (!save.loss) return;
      history += fmt::format(R"({{"loss": {}, "step": {}}}, )", 100 - *save.loss, save.step);
      if (workload_.eval_style != EvalStyle::trainer_log) return;
      history += fmt::format(R"({{"eval_loss": {}, "step": {}}}, )", *save.loss, save.step);
    };
    for (const Save& earlier : workload_.saves) {
      if (earlier.step < save_.step) log(earlier);
    }
    log(save_);
    return fmt::format(R"({{"log_history": [{}{{"grad_norm": NaN}}]}})", history);
  }

  /// A pipeline keeps its module in the layers' files, and has no ZeRO state here.
  std::string deepspeed_state(bool is_zero) const {
    PickleItems items{{"module", {}}, {"param_shapes", {}}};
    for (auto& item : items) {
      if (is_zero) item.second = "some";
    }
    items.insert(items.end(), {{"global_steps", save_.step},
                               {"dp_world_size", is_zero ? workload_.ranks : 1},
                               {"mp_world_size", 1}});
    if (workload_.tool == Tool::deepspeed_nvme) {
      items.insert(items.end(), {{"offload_optimizer", {}}, {"device", "nvme"}});
    }
    return torch_bytes(items);
  }

  void add_orbax() {
    add("_CHECKPOINT_METADATA", R"({"item_handlers": {"default": "StandardCheckpointHandler"}})");
    for (const char* name : {"ocdbt.process_0/d/a", "ocdbt.process_0/d/b", "d/a"}) {
      // The real names are random.
      add(fmt::format("default/{}{}", name, save_.step), std::string(kTensorBytes),
          BlindSpot::opaque);
    }
    add("default/ocdbt.process_0/manifest.ocdbt", ocdbt_manifest());
    add("default/manifest.ocdbt", ocdbt_manifest());
    add("default/_METADATA", R"({"tree_metadata": {}})");
    add("commit_success.txt", "done", BlindSpot::marker);
  }

  const Workload& workload_;
  const Save& save_;
  std::vector<SavedFile> files_;
};

}  // namespace

bool is_trainer(Tool tool) { return tool <= Tool::huggingface_sharded; }

bool can_save_weights_only(Tool tool) {
  return tool == Tool::torchtitan || tool == Tool::lightning;
}

std::string checkpoint_name_of(Tool tool, Step step) {
  constexpr std::array kPatterns{
      "checkpoint-{}", "checkpoint-{}",        "model.ckpt-{}", "step-{}",       "global_step{}",
      "epoch_{}",      "global_step{}",        "global_step{}", "global_step{}", "{}",
      "checkpoint_{}", "epoch=0-step={}.ckpt", "iter_{:07}",    "iter_{:07}",    "global_step_{}"};
  return fmt::format(fmt::runtime(kPatterns.at(static_cast<std::size_t>(tool))), step);
}

std::vector<SavedFile> files_of(const Workload& workload, const Save& save) {
  return FileList(workload, save).make();
}

std::optional<PointerFile> pointer_to(Tool tool, Step step) {
  if (tool >= Tool::megatron) {
    return PointerFile{"latest_checkpointed_iteration.txt", std::to_string(step)};
  }
  if (tool < Tool::deepspeed || tool > Tool::deepspeed_pipeline) return std::nullopt;
  return PointerFile{"latest", checkpoint_name_of(tool, step)};
}

}  // namespace derail::props::prune
