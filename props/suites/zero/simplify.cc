#include <algorithm>

#include "props/suites/window/sequences.h"
#include "props/suites/zero/workload.h"

namespace derail::props {
namespace {

/// `workload` with shorter windows. A window of gas steps loses a turn, or is finished anew.
void add_shorter_windows(const ZeroWorkload& workload, std::vector<ZeroWorkload>& results) {
  constexpr std::size_t kShortSequence = 20;
  const std::int64_t gas = workload.config.gradient_accumulation_steps;
  std::vector<std::int64_t> smaller;
  for (const std::int64_t value : {std::int64_t{1}, std::int64_t{2}, gas - 1}) {
    if (value < gas && value > (smaller.empty() ? 0 : smaller.back())) smaller.push_back(value);
  }
  for (const std::int64_t value : smaller) {
    ZeroWorkload shorter = workload;
    shorter.config.gradient_accumulation_steps = value;
    const WindowRules rules = rules_of(shorter.config);
    results.push_back(shorter);
    results.emplace_back(shorter).ops = with_final_update(workload.ops, rules);
    if (value != gas - 1 || workload.ops.size() > kShortSequence) continue;
    for (Ops& ops : simpler_ops(workload.ops, rules)) {
      if (count_ops(ops, OpKind::step) + 1 != count_ops(workload.ops, OpKind::step)) continue;
      results.emplace_back(shorter).ops = std::move(ops);
    }
  }
}

}  // namespace

std::vector<EngineConfig> simpler_configs(const EngineConfig& config) {
  const EngineConfig usual;
  std::vector<EngineConfig> results;
  const auto add = [&](const auto& change) {
    EngineConfig changed = config;
    change(changed);
    if (changed != config) results.push_back(std::move(changed));
  };
  const auto reset = [&](auto member) {
    add([&](EngineConfig& changed) { changed.*member = usual.*member; });
  };
  const auto reset_in = [&](auto part, auto member) {
    add([&](EngineConfig& changed) { changed.*part.*member = usual.*part.*member; });
  };

  for (int stage = 0; stage < config.stage; ++stage) results.emplace_back(config).stage = stage;
  add([](EngineConfig& changed) {
    changed.dtype = Dtype::kFp32;
    changed.loss_scale = {};
  });
  reset(&EngineConfig::managed_gradient_accumulation);
  reset(&EngineConfig::offload_optimizer);
  reset(&EngineConfig::grad_accum_dtype);
  reset(&EngineConfig::communication_data_type);
  reset(&EngineConfig::reduce_bucket_size);
  reset(&EngineConfig::allgather_bucket_size);
  reset(&EngineConfig::stage3_param_persistence_threshold);
  reset(&EngineConfig::stage3_prefetch_bucket_size);
  reset(&EngineConfig::train_micro_batch_size_per_gpu);
  reset(&EngineConfig::seed);
  reset(&EngineConfig::gradient_clipping);
  reset(&EngineConfig::schedule);
  reset(&EngineConfig::loss_scale);
  reset_in(&EngineConfig::loss_scale, &LossScaleConfig::initial_scale_power);
  reset_in(&EngineConfig::loss_scale, &LossScaleConfig::loss_scale_window);
  reset_in(&EngineConfig::loss_scale, &LossScaleConfig::hysteresis);
  reset_in(&EngineConfig::loss_scale, &LossScaleConfig::consecutive_hysteresis);
  reset_in(&EngineConfig::loss_scale, &LossScaleConfig::min_loss_scale);
  add([](EngineConfig& changed) {
    changed.optimizer = {.kind = OptimizerKind::kSgd, .lr = changed.optimizer.lr};
  });
  add([](EngineConfig& changed) {
    changed.optimizer = {.kind = changed.optimizer.kind, .lr = changed.optimizer.lr};
  });
  reset_in(&EngineConfig::optimizer, &OptimizerConfig::groups);
  reset_in(&EngineConfig::optimizer, &OptimizerConfig::weight_decay);
  return results;
}

std::vector<ZeroWorkload> simpler_workloads(const ZeroWorkload& workload) {
  std::vector<ZeroWorkload> results;
  for (const int world : {1, 2, workload.world / 2, workload.world - 1}) {
    if (world >= workload.world || world <= (results.empty() ? 0 : results.back().world)) continue;
    ZeroWorkload& fewer = results.emplace_back(workload);
    fewer.world = world;
    fewer.overflow.rank = std::min(workload.overflow.rank, world - 1);
  }
  if (workload.aside != Aside::none) results.emplace_back(workload).aside = Aside::none;
  for (Ops& ops : simpler_ops(workload.ops, rules_of(workload.config))) {
    results.emplace_back(workload).ops = std::move(ops);
  }
  for (ModelSpec& model : simpler_models(workload.model)) {
    results.emplace_back(workload).model = std::move(model);
  }
  for (EngineConfig& config : simpler_configs(workload.config)) {
    results.emplace_back(workload).config = std::move(config);
  }
  add_shorter_windows(workload, results);
  if (workload.overflow != OverflowSpec{}) results.emplace_back(workload).overflow = {};
  return results;
}

}  // namespace derail::props
