#include "props/suites/checkpoint/generate.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "props/harness/shrink.h"
#include "props/suites/train/workload.h"
#include "props/suites/zero/workload.h"

namespace derail::props::train {
namespace {

constexpr int kMostRanks = 4;
constexpr Step kMostMicroSteps = 40;

Stop draw_stop(Draw& draw, const Workload& workload, const SearchSpace& space) {
  // Soon after a save, so that most stops have something to resume from.
  const Step after = draw.chance(0.9) ? draw.one_of(workload.saves) + draw.small(0, 2) : 1;
  Stop stop{.after = std::min(after, workload.micro_steps),
            .by = static_cast<StopKind>(draw.weighted({4, 4, 1}))};
  if (!draw.allows("resharding") || !draw.chance(0.45)) return stop;
  if (draw.chance(0.7)) stop.world = draw.between(1, kMostRanks);
  if (space.config) return stop;
  if (draw.chance(0.6)) stop.stage = draw.between(0, 3);
  if (!space.gas && draw.chance(0.15)) stop.gas = draw.between(1, 3);
  return stop;
}

/// Past the sizes at which writes stop being gathered, and memory starts being reused.
void make_large(Draw& draw, Workload& workload) {
  constexpr std::int64_t kWidest = 256;
  workload.model.width = kWidest;
  workload.model.layers.resize(draw.between(1, 5));
  for (LayerSpec& layer : workload.model.layers) layer = {.size = kWidest - draw.between(0, 3)};
  const EngineConfig usual;
  EngineConfig& config = workload.config;
  config.reduce_bucket_size = draw.one_of({usual.reduce_bucket_size, std::int64_t{50'000}});
  config.allgather_bucket_size = usual.allgather_bucket_size;
  workload.block_bytes = draw.one_of({100'000, 1 << 20});
}

/// The same saves and evals, in the terms in which the checkpoint suite aims its faults.
checkpoint::Workload storage_side_of(const Workload& workload) {
  checkpoint::Workload side{.ranks = workload.world, .retention = workload.retention()};
  for (const Step step : workload.saves) {
    side.ops.push_back({checkpoint::Verb::save, step});
    if (workload.keep_best) side.ops.push_back({checkpoint::Verb::eval, step});
  }
  return side;
}

/// Micro-step `gone` is cut out, and what follows moves up.
Workload without_micro_step(Workload workload, Step gone) {
  const auto moved = [gone](Step step) { return step >= gone ? step - 1 : step; };
  for (std::vector<Step>* steps : {&workload.saves, &workload.overflows}) {
    std::erase(*steps, gone);
    std::ranges::transform(*steps, steps->begin(), moved);
  }
  for (Stop& stop : workload.stops) stop.after = moved(stop.after);
  if (workload.pin) workload.pin = std::max<Step>(moved(*workload.pin), 1);
  --workload.micro_steps;
  return workload;
}

void add_simpler_stops(const Workload& workload, std::vector<Workload>& results) {
  for (std::size_t i = 0; i < workload.stops.size(); ++i) {
    const Stop& stop = workload.stops[i];
    const auto changed = [&]() -> Stop& { return results.emplace_back(workload).stops[i]; };
    if (stop.world) changed().world.reset();
    if (stop.world > 1) changed().world = *stop.world - 1;
    if (stop.stage) changed().stage.reset();
    if (stop.gas) changed().gas.reset();
    if (stop.by != StopKind::kill) changed().by = StopKind::kill;
    if (stop.after > 0) --changed().after;
  }
}

}  // namespace

Workload draw_workload(Draw& draw, const SearchSpace& space) {
  const ZeroWorkload engine = draw_zero_workload(draw, space);
  Workload workload{.world = std::min(engine.world, kMostRanks), .config = engine.config};
  const std::int64_t gas = std::min(workload.config.gradient_accumulation_steps, kMostMicroSteps);
  workload.micro_steps = std::min(draw.between(gas + 1, 2 * gas + 3), kMostMicroSteps);
  workload.model =
      draw_model(draw, ModelKind::mlp, workload.world, static_cast<int>(workload.micro_steps));

  std::set<Step> saves;
  for (auto count = draw.between(1, 4); count > 0; --count)
    saves.insert(draw.between(1, workload.micro_steps));
  workload.saves.assign(saves.begin(), saves.end());
  if (draw.allows("overflow") && draw.chance(0.25))
    workload.overflows = {draw.between(1, workload.micro_steps)};
  workload.async = draw.allows("background saves") && draw.chance(0.3);
  workload.keep_checkpoint_max = draw.one_of({0, 1, 1, 2});
  workload.keep_best = draw.allows("evals") && draw.chance(0.25);
  if (draw.allows("pins") && draw.chance(0.15)) workload.pin = workload.saves.front();
  if (draw.chance(0.5)) workload.block_bytes = draw.one_of({500, 1024, 3001});

  for (auto count = draw.weighted({2, 6, 3, 1}); count > 0; --count) {
    workload.stops.push_back(draw_stop(draw, workload, space));
  }
  std::ranges::stable_sort(workload.stops, {}, &Stop::after);
  workload.default_generator = workload.has_one_rank() && draw.chance(0.6);
  workload.load_weights = draw.chance(0.2);
  if (draw.chance(0.01)) make_large(draw, workload);
  return workload;
}

std::vector<sim::Fault> draw_faults(Draw& draw, const Workload& workload, sim::Profile profile) {
  std::vector<sim::Fault> faults =
      checkpoint::draw_faults(draw, storage_side_of(workload), profile);
  for (sim::Fault& fault : faults) {
    // An engine has more files than the checkpoint suite's saves, and takes more calls to read.
    if (fault.call == "storage" && fault.task.empty() && draw.chance(0.5))
      fault.nth += draw.between(0, 12);
    if (workload.async && fault.during.starts_with("save")) {
      fault.during.clear();
      fault.task = "saver";
      fault.nth *= draw.between(1, std::ssize(workload.saves));
    }
  }
  if (draw.chance(0.25)) {
    faults.push_back(
        {.effect = draw.one_of({sim::Effect::kill, sim::Effect::power_loss, sim::Effect::delay}),
         .call = "collective",
         .during = draw.chance(0.3)
                       ? "restore"
                       : fmt::format("micro-step {}", draw.between(1, workload.micro_steps)),
         .nth = draw.small(1, 8)});
  }
  // Once the engine has given up its old state.
  if (!workload.stops.empty() && draw.chance(0.15)) {
    faults.push_back({.effect = draw.one_of({sim::Effect::eio, sim::Effect::bit_rot}),
                      .call = "read",
                      .path = ".safetensors",
                      .during = "restore",
                      .nth = draw.small(1, 6)});
  }
  return faults;
}

std::vector<Workload> simpler_workloads(const Workload& workload) {
  const Workload usual;
  std::vector<Workload> results;
  const auto cut = [&](auto member) {
    for (auto& rest : with_stretches_cut(workload.*member))
      results.emplace_back(workload).*member = std::move(rest);
  };
  const auto reset = [&](auto member) {
    if (workload.*member != usual.*member) results.emplace_back(workload).*member = usual.*member;
  };
  cut(&Workload::stops);
  cut(&Workload::saves);
  cut(&Workload::overflows);
  for (int world = 1; world < std::min(workload.world, kMostRanks); ++world)
    results.emplace_back(workload).world = world;
  for (Step step = workload.micro_steps; step > 0 && workload.micro_steps > 1; --step) {
    results.push_back(without_micro_step(workload, step));
  }
  reset(&Workload::async);
  reset(&Workload::keep_checkpoint_max);
  reset(&Workload::keep_best);
  reset(&Workload::pin);
  reset(&Workload::block_bytes);
  reset(&Workload::default_generator);
  reset(&Workload::load_weights);
  for (ModelSpec& model : simpler_models(workload.model)) {
    if (model.kind == ModelKind::mlp) results.emplace_back(workload).model = std::move(model);
  }
  for (EngineConfig& config : simpler_configs(workload.config))
    results.emplace_back(workload).config = std::move(config);
  if (workload.config.gradient_accumulation_steps > 1)
    --results.emplace_back(workload).config.gradient_accumulation_steps;
  add_simpler_stops(workload, results);
  return results;
}

}  // namespace derail::props::train
