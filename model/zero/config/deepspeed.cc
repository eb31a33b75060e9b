#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "model/env/error.h"
#include "model/text/words.h"
#include "model/zero/config/deepspeed_json.h"
#include "model/zero/config/section.h"

namespace derail {
namespace {

constexpr std::int64_t kAnySize = std::numeric_limits<std::int64_t>::max();
/// The product of two, and a world size, must fit 64 bits.
constexpr std::int64_t kMaxBatch = std::int64_t{1} << 20;
constexpr std::int64_t kMaxTrainBatch = std::int64_t{1} << 40;
constexpr std::size_t kMaxGroups = 1000;

// What "auto" stands for, where Hugging Face's Trainer has another default than DeepSpeed.
constexpr double kAutoLr = 5e-5;
constexpr std::int64_t kAutoMicroBatch = 8;
constexpr std::int64_t kAutoWarmupSteps = 2;

constexpr std::string_view kTrainBatch = "train_batch_size";
constexpr std::string_view kMicroBatch = "train_micro_batch_size_per_gpu";
constexpr std::string_view kGas = "gradient_accumulation_steps";

/// Each is 0 where the config leaves it out or says "auto".
struct BatchSizes {
  std::int64_t train = 0;
  std::int64_t micro = 0;
  std::int64_t gas = 0;
};

BatchSizes read_batch_sizes(ConfigSection& root) {
  const auto read = [&](std::string_view key, std::int64_t most) {
    std::int64_t size = 0;
    if (root.take(key) && !root.is_auto(key)) root.read(key, size, 1, most);
    return size;
  };
  return {.train = read(kTrainBatch, kMaxTrainBatch),
          .micro = read(kMicroBatch, kMaxBatch),
          .gas = read(kGas, kMaxBatch)};
}

std::int64_t implied_world_size(const BatchSizes& sizes, std::int64_t usual) {
  const std::int64_t known =
      std::max<std::int64_t>(1, sizes.micro) * std::max<std::int64_t>(1, sizes.gas);
  if (sizes.train > 0 && sizes.micro > 0 && sizes.gas > 0) {
    return std::max<std::int64_t>(1, sizes.train / known);
  }
  return sizes.train % (known * usual) == 0 ? usual : 1;
}

void settle_batch_sizes(ConfigSection& root, BatchSizes sizes, const DeepSpeedOptions& options,
                        DeepSpeedConfig& result) {
  const std::int64_t world =
      options.world_size.value_or(implied_world_size(sizes, options.usual_world_size));
  if (world < 1 || world > kMaxBatch) {
    root.view().fail(
        fmt::format("the world size is {}, but must be from 1 to {}.", world, kMaxBatch));
  }
  if (sizes.train == 0 && sizes.micro == 0 && !root.is_auto(kMicroBatch)) {
    result.notes.emplace_back("no batch size is given, so the micro batch is 1.");
  }
  if (options.gradient_accumulation_steps) {
    sizes.train = 0;
    sizes.gas = *options.gradient_accumulation_steps;
  }

  const auto share = [&](std::int64_t other) {
    return std::max<std::int64_t>(1, sizes.train / world / other);
  };
  if (sizes.gas == 0) sizes.gas = sizes.micro > 0 ? share(sizes.micro) : 1;
  if (sizes.micro == 0) {
    sizes.micro =
        sizes.train == 0 && root.is_auto(kMicroBatch) ? kAutoMicroBatch : share(sizes.gas);
  }
  const std::int64_t product = sizes.micro * sizes.gas * world;
  if (sizes.train > 0 && sizes.train != product) {
    root.view().fail(
        fmt::format("train_batch_size is {}, but micro batch {} x accumulation {} x {} is {}.\n"
                    "Change one of them, or leave one out.",
                    sizes.train, sizes.micro, sizes.gas, counted(world, "rank"), product));
  }
  for (const auto& [key, size] :
       {std::pair{kTrainBatch, product}, {kMicroBatch, sizes.micro}, {kGas, sizes.gas}}) {
    if (root.is_auto(key)) root.remark_auto(key, fmt::to_string(size));
  }
  result.world_size = world;
  result.engine.train_micro_batch_size_per_gpu = sizes.micro;
  result.engine.gradient_accumulation_steps = sizes.gas;
}

void read_fp16(ConfigSection fp16, EngineConfig& config) {
  bool enabled = false;
  LossScaleConfig scale;
  std::int64_t power = scale.initial_scale_power;
  fp16.read("enabled", enabled);
  fp16.read("loss_scale", scale.loss_scale);
  fp16.read("initial_scale_power", power, 0, std::numeric_limits<int>::max());
  fp16.read("loss_scale_window", scale.loss_scale_window, 1, kAnySize);
  fp16.read("hysteresis", scale.hysteresis, 1, kAnySize);
  fp16.read("consecutive_hysteresis", scale.consecutive_hysteresis);
  fp16.read("min_loss_scale", scale.min_loss_scale);
  fp16.ignore({"auto_cast"});
  fp16.refuse_unless("fp16_master_weights_and_grads", false, "fp16 master weights");
  fp16.finish();
  if (!enabled) return;
  scale.initial_scale_power = static_cast<int>(power);
  config.dtype = Dtype::kFp16;
  config.loss_scale = scale;
}

void read_bf16(ConfigSection bf16, EngineConfig& config) {
  bool enabled = false;
  bf16.read("enabled", enabled);
  // Many configs carry fp16's keys over to here, where DeepSpeed drops them.
  bf16.ignore({"immediate_grad_update", "check_grad_overflow", "auto_cast", "loss_scale",
               "initial_scale_power", "loss_scale_window", "hysteresis", "consecutive_hysteresis",
               "min_loss_scale"});
  bf16.refuse_unless("bf16_master_weights_and_grads", false, "bf16 master weights");
  bf16.refuse_unless("bf16_optimizer_states", false, "bf16 optimizer state");
  bf16.finish();
  if (!enabled) return;
  if (config.dtype == Dtype::kFp16) bf16.view().fail("fp16 is enabled too. Turn one of them off.");
  config.dtype = Dtype::kBf16;
}

void read_precision(ConfigSection& root, EngineConfig& config) {
  if (auto fp16 = root.section("fp16")) read_fp16(*fp16, config);
  for (const std::string_view key : {"bf16", "bfloat16"}) {
    if (auto bf16 = root.section(key)) read_bf16(*bf16, config);
  }
  root.read("communication_data_type", config.communication_data_type);
  auto types = root.section("data_types");
  if (!types) return;
  types->read("grad_accum_dtype", config.grad_accum_dtype);
  types->read("buffer_dtype", config.buffer_dtype);
  if (std::optional<Dtype> dtype; types->read("param_dtype", dtype) && dtype != config.dtype) {
    refuse_feature(
        types->view()["param_dtype"],
        fmt::format("a param_dtype other than the model's {}", dtype_name(config.dtype)));
  }
  types->finish();
}

/// Whether it offloads to the host.
bool read_offload(ConfigSection offload) {
  std::size_t device = 0;
  if (const auto name = offload.take("device"); name && offload.is_auto("device")) {
    offload.remark_auto("device", "none");
  } else if (name) {
    device = name->one_of({"none", "cpu", "nvme"});
    if (device == 2) name->fail(R"(derail does not support NVMe offload. Use "cpu" or "none".)");
  }
  offload.ignore({"pin_memory", "nvme_path", "buffer_count", "buffer_size", "max_in_cpu", "ratio",
                  "pipeline_read", "pipeline_write", "fast_init", "cpuadam_cores_perc"});
  offload.refuse_unless("super_offload", false, "SuperOffload");
  offload.finish();
  return device == 1;
}

void read_zero(ConfigSection& root, ConfigRemarks& remarks, EngineConfig& config) {
  auto section = root.section("zero_optimization");
  if (!section) return;
  ConfigSection& zero = *section;
  if (zero.view().json().is_boolean()) {
    config.stage = zero.view().boolean() ? 1 : 0;
    return;
  }
  std::int64_t stage = 0;
  zero.read("stage", stage, 0, 3);
  config.stage = static_cast<int>(stage);
  zero.read("reduce_bucket_size", config.reduce_bucket_size, 0, kAnySize);
  zero.read("allgather_bucket_size", config.allgather_bucket_size, 0, kAnySize);
  for (const auto* key : {"param_persistence_threshold", "stage3_param_persistence_threshold"}) {
    zero.read(key, config.stage3_param_persistence_threshold, 0, kAnySize);
  }
  for (const auto* key : {"prefetch_bucket_size", "stage3_prefetch_bucket_size"}) {
    zero.read(key, config.stage3_prefetch_bucket_size, 0, kAnySize);
  }
  zero.read("cpu_offload", config.offload_optimizer);
  if (auto offload = zero.section("offload_optimizer")) {
    config.offload_optimizer = read_offload(*offload);
  }
  if (auto offload = zero.section("offload_param"); offload && read_offload(*offload)) {
    remarks.without_effect.push_back(offload->view().path());
  }

  // clang-format off
  zero.ignore({"allgather_partitions", "contiguous_gradients", "cpu_offload_param",
      "cpu_offload_params", "cpu_offload_use_pin_memory", "elastic_checkpoint",
      "enable_sanity_checks", "gather_16bit_weights_on_model_save", "ignore_unused_parameters",
      "leaf_module", "legacy_stage1", "load_from_fp32_weights", "log_trace_cache_warnings",
      "max_live_parameters", "max_reuse_distance", "memory_efficient_linear",
      "mics_hierarchical_params_gather", "mics_shard_size", "model_persistence_threshold",
      "module_granularity_threshold", "overlap_comm", "override_module_apply",
      "pipeline_loading_checkpoint", "reduce_scatter", "round_robin_gradients",
      "save_muon_momentum_buffer_in_memory", "stage3_allgather_sequential", "allgather_sequential",
      "stage3_gather_16bit_weights_on_model_save", "stage3_gather_fp16_weights_on_model_save",
      "stage3_max_live_parameters", "stage3_max_reuse_distance",
      "stage3_model_persistence_threshold", "stage3_module_granularity_threshold",
      "stage3_use_all_reduce_for_fetch_params", "use_all_reduce_for_fetch_params", "sub_group_size",
      "use_multi_rank_bucket_allreduce", "zero_hpz_partition_size"});
  // clang-format on
  for (const auto* key : {"zero_quantized_weights", "zero_quantized_nontrainable_weights",
                          "zero_quantized_gradients"}) {
    zero.refuse_unless(key, false, "quantised collectives");
  }
  zero.refuse_unless("zeropp_loco_param", nullptr, "quantised collectives");
  zero.refuse_unless("zenflow", nullptr, "ZenFlow");
  zero.finish();
}

void read_adam(ConfigSection& params, bool named_adam_w, OptimizerConfig& optimizer) {
  bool torch_adam = false;
  bool adam_w_mode = true;
  params.read("torch_adam", torch_adam);
  params.read("adam_w_mode", adam_w_mode);
  optimizer.kind = named_adam_w || adam_w_mode ? OptimizerKind::kAdamW : OptimizerKind::kAdam;
  // DeepSpeed's own Adam has no weight decay by default, but torch.optim.AdamW has.
  if (torch_adam && optimizer.kind == OptimizerKind::kAdamW && !params.is_auto("weight_decay")) {
    optimizer.weight_decay = 0.01;
  }
  if (const auto betas = params.take("betas"); betas && params.is_auto("betas")) {
    params.remark_auto("betas", fmt::format("[{}, {}]", optimizer.beta1, optimizer.beta2));
  } else if (betas) {
    const std::vector<JsonView> pair = betas->items(2);
    if (pair.size() != 2) betas->fail("expected two numbers, as [0.9, 0.999].");
    optimizer.beta1 = pair[0].number();
    optimizer.beta2 = pair[1].number();
  }
  params.read("eps", optimizer.eps);
  params.ignore({"set_grad_none"});
  params.refuse_unless("amsgrad", false, "AMSGrad");
  params.refuse_unless("bias_correction", true, "Adam without bias correction");
  params.refuse_unless("fp32_optimizer_states", true, "16-bit optimizer state");
}

ParameterGroup read_group(const JsonView& view) {
  view.allow_only({"names", "lr", "weight_decay"});
  ParameterGroup group;
  for (const JsonView& name : view["names"].items(kMaxGroups)) group.names.push_back(name.string());
  if (const auto lr = view.find("lr")) group.lr = lr->number();
  if (const auto decay = view.find("weight_decay")) group.weight_decay = decay->number();
  return group;
}

/// The index of a section's "type" in `supported`, in any case.
std::size_t read_type(ConfigSection& section, std::string_view kind,
                      const std::vector<std::string_view>& supported) {
  section.take("type");
  const JsonView type = section.view()["type"];
  for (std::size_t index = 0; index < supported.size(); ++index) {
    if (lower_case(type.string()) == lower_case(std::string(supported[index]))) return index;
  }
  type.fail(fmt::format(R"(derail does not support the {} "{}". It has {}.)", kind,
                        shortened(type.string()), fmt::join(supported, ", ")));
}

void read_optimizer(ConfigSection section, OptimizerConfig& optimizer) {
  section.ignore({"legacy_fusion"});
  auto params = section.section("params");
  if (const auto groups = section.take("param_groups")) {
    for (const JsonView& group : groups->items(kMaxGroups)) {
      optimizer.groups.push_back(read_group(group));
    }
  }
  section.take("type");
  section.finish();
  const std::size_t type = read_type(section, "optimizer", {"SGD", "Adam", "AdamW"});
  if (type == 0) optimizer.kind = OptimizerKind::kSgd;
  if (!params) return;

  if (type == 0) {
    params->read("momentum", optimizer.momentum);
    params->refuse_unless("dampening", 0, "dampening");
    params->refuse_unless("nesterov", false, "Nesterov momentum");
  } else {
    read_adam(*params, type == 2, optimizer);
  }
  if (params->is_auto("lr")) optimizer.lr = kAutoLr;
  params->read("lr", optimizer.lr);
  params->read("weight_decay", optimizer.weight_decay);
  params->ignore({"foreach", "fused", "capturable"});
  params->refuse_unless("maximize", false, "maximize");
  if (const auto norm = params->view().find("max_grad_norm")) {
    norm->fail("this is no optimizer parameter. Use gradient_clipping, at the top level.");
  }
  params->finish_strictly();
}

void read_scheduler(ConfigSection section, const DeepSpeedOptions& options, EngineConfig& config) {
  auto params = section.section("params");
  section.take("type");
  section.finish();
  ScheduleConfig& schedule = config.schedule;
  schedule.kind = static_cast<ScheduleKind>(
      1 + read_type(section, "scheduler", {"WarmupLR", "WarmupDecayLR", "WarmupCosineLR"}));
  if (schedule.kind == ScheduleKind::kWarmup && !params) return;
  if (!params) section.view().fail("params.total_num_steps is missing.");

  if (const auto type = params->take("warmup_type")) {
    schedule.warmup_type = static_cast<WarmupType>(type->one_of({"log", "linear"}));
  }
  if (params->is_auto("warmup_num_steps")) schedule.warmup_num_steps = kAutoWarmupSteps;
  params->read("warmup_num_steps", schedule.warmup_num_steps, 1, kAnySize);
  if (schedule.kind != ScheduleKind::kWarmup) {
    schedule.total_num_steps = options.total_steps;
    params->read("total_num_steps", schedule.total_num_steps, 0, kAnySize);
  }
  if (schedule.kind == ScheduleKind::kWarmupCosine) {
    params->read("warmup_min_ratio", schedule.warmup_min_ratio);
    params->read("cos_min_ratio", schedule.cos_min_ratio);
  } else {
    params->read("warmup_min_lr", schedule.warmup_min_lr);
    if (double highest = config.optimizer.lr; params->read("warmup_max_lr", highest)) {
      schedule.warmup_max_lr = highest;
    } else if (schedule.kind == ScheduleKind::kWarmupDecay && !params->is_auto("warmup_max_lr")) {
      schedule.warmup_max_lr = 1e-3;
    }
  }
  params->refuse_unless("last_batch_iteration", -1, "a schedule that starts midway");
  params->finish_strictly();
  if (schedule.kind != ScheduleKind::kWarmup && !params->view().find("total_num_steps")) {
    params->view().fail("total_num_steps is missing.");
  }
}

void read_other_features(ConfigSection& root) {
  // clang-format off
  root.ignore({"activation_checkpointing", "aio", "checkpoint", "comet", "comms_logger", "compile",
      "csv_monitor", "dataloader_drop_last", "datastates", "disable_allgather", "dump_state",
      "flops_profiler", "gradient_predivide_factor", "graph_harvesting", "log_level",
      "memory_breakdown", "nebula", "prescale_gradients", "seq_parallel_communication_data_type",
      "sparse_gradients", "steps_per_print", "tensorboard", "timers",
      "use_data_before_expert_parallelism", "vocabulary_size", "wall_clock_breakdown", "wandb",
      "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer"});
  // clang-format on
  root.refuse_if_enabled("amp", "Apex AMP");
  root.refuse_if_enabled("torch_autocast", "autocast");
  root.refuse_if_enabled("autotuning", "autotuning");
  root.refuse_if_enabled("compression_training", "compression");
  root.refuse_if_enabled("quantize_training", "quantised training");
  root.refuse_if_enabled("curriculum_learning", "curriculum learning");
  root.refuse_if_enabled("data_efficiency", "data efficiency");
  root.refuse_if_enabled("eigenvalue", "eigenvalue scheduling");
  root.refuse_if_enabled("elasticity", "elastic batch sizes");
  root.refuse_if_enabled("expert_parallel", "expert parallelism");
  root.refuse_if_enabled("hybrid_engine", "the hybrid engine");
  root.refuse_if_enabled("progressive_layer_drop", "progressive layer drop");
  root.refuse_unless("pipeline", Json::object(), "pipeline parallelism");
  root.refuse_unless("sequence_parallel_size", 1, "sequence parallelism");
  root.refuse_unless("sparse_attention", Json::object(), "sparse attention");
  root.refuse_unless("tensor_parallel", Json::object(), "tensor parallelism");
  root.refuse_unless("weight_quantization", Json::object(), "weight quantisation");
}

}  // namespace

DeepSpeedConfig read_deepspeed_config(const JsonView& config, const DeepSpeedOptions& options) {
  ConfigRemarks remarks;
  ConfigSection root(config, remarks);
  DeepSpeedConfig result;
  EngineConfig& engine = result.engine;

  const BatchSizes sizes = read_batch_sizes(root);
  root.read("managed_gradient_accumulation", engine.managed_gradient_accumulation);
  engine.gradient_clipping = 1;
  root.read("gradient_clipping", engine.gradient_clipping);
  if (auto seed = static_cast<std::int64_t>(engine.seed); root.read("seed", seed, 0, kAnySize)) {
    engine.seed = static_cast<std::uint64_t>(seed);
  }
  read_precision(root, engine);
  read_zero(root, remarks, engine);
  if (auto optimizer = root.section("optimizer")) read_optimizer(*optimizer, engine.optimizer);
  if (auto scheduler = root.section("scheduler")) read_scheduler(*scheduler, options, engine);
  read_other_features(root);
  root.finish();

  settle_batch_sizes(root, sizes, options, result);
  try {
    validate(engine);
  } catch (const UsageError& error) {
    config.fail(error.what());
  }
  if (!remarks.autos.empty()) {
    result.notes.push_back(fmt::format(R"(for "auto", took {}.)", fmt::join(remarks.autos, ", ")));
  }
  if (!remarks.without_effect.empty()) {
    result.notes.push_back(fmt::format("derail's engine does not use these keys: {}.",
                                       fmt::join(remarks.without_effect, ", ")));
  }
  if (!remarks.unknown.empty()) {
    result.notes.push_back(fmt::format("these keys are unknown, and are passed over: {}.",
                                       fmt::join(remarks.unknown, ", ")));
  }
  return result;
}

bool leaves_accumulation_open(const JsonView& config) {
  ConfigRemarks remarks;
  ConfigSection root(config, remarks);
  const BatchSizes sizes = read_batch_sizes(root);
  return sizes.gas == 0 && (sizes.train == 0 || sizes.micro == 0) &&
         (root.is_auto(kGas) || root.is_auto(kTrainBatch));
}

DeepSpeedConfig read_deepspeed_file(const std::string& path, const DeepSpeedOptions& options) {
  const Json document = read_json_file(path);
  DeepSpeedConfig result = read_deepspeed_config(JsonView(document, path), options);
  for (std::string& note : result.notes) note = fmt::format("{}: {}", path, note);
  return result;
}

}  // namespace derail
