#include "props/suites/train/workload.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "model/zero/config/deepspeed_json.h"

namespace derail::props::train {
namespace {

constexpr int kMaxWorld = 64;
constexpr Step kMaxMicroSteps = 1000;
constexpr std::size_t kMaxStops = 100;
constexpr std::int64_t kMaxGas = 1'000'000;

const std::vector<std::string_view> kStopKinds = {"kill", "power_loss", "throw"};

std::vector<Step> read_steps(const JsonView& workload, std::string_view key, Step last) {
  std::vector<Step> steps;
  if (const auto list = workload.find(key)) {
    for (const JsonView& item : list->items(kMaxMicroSteps)) {
      const Step step = item.integer(1, last);
      if (!steps.empty() && step <= steps.back()) item.fail("expected the steps in rising order");
      steps.push_back(step);
    }
  }
  return steps;
}

Stop read_stop(const JsonView& view, Step last) {
  view.allow_only({"after", "by", "world", "stage", "gas"});
  Stop stop{.after = view["after"].integer(0, last)};
  if (const auto by = view.find("by")) stop.by = static_cast<StopKind>(by->one_of(kStopKinds));
  if (const auto world = view.find("world")) stop.world = world->integer(1, kMaxWorld);
  if (const auto stage = view.find("stage")) stop.stage = stage->integer(0, 3);
  if (const auto gas = view.find("gas")) stop.gas = gas->integer(1, kMaxGas);
  return stop;
}

Json to_json(const Stop& stop) {
  Json json = {{"after", stop.after}, {"by", kStopKinds[static_cast<std::size_t>(stop.by)]}};
  if (stop.world) json["world"] = *stop.world;
  if (stop.stage) json["stage"] = *stop.stage;
  if (stop.gas) json["gas"] = *stop.gas;
  return json;
}

/// A one-hot model's shape depends on the world size, which changes here.
ModelSpec read_model(const JsonView& view) {
  ModelSpec model = read_model_spec(view);
  if (model.kind != ModelKind::mlp) view.fail(R"(the train suite needs "kind": "mlp")");
  return model;
}

}  // namespace

std::string to_string(const Shape& shape) {
  return fmt::format("{} at stage {}, gas {}", counted(shape.world, "rank"), shape.stage,
                     shape.gas);
}

RetentionPolicy Workload::retention() const {
  return {.keep_checkpoint_max = keep_checkpoint_max,
          .exporter_type = keep_best ? ExporterType::best : ExporterType::latest,
          .metric_larger_is_better = !keep_best};
}

bool Workload::has_one_rank() const {
  return world == 1 && std::ranges::none_of(stops, [](const Stop& stop) { return stop.world > 1; });
}

Workload read_workload(const JsonView& view) {
  view.allow_only({"world", "config", "model", "micro_steps", "saves", "overflows", "async",
                   "keep_checkpoint_max", "keep_best", "pin", "block_bytes", "stops",
                   "default_generator", "load_weights"});
  Workload workload;
  workload.world = static_cast<int>(view.integer_or("world", workload.world, 1, kMaxWorld));
  const Json empty = Json::object();
  const JsonView config = view.find("config").value_or(JsonView(empty, ""));
  workload.config = read_deepspeed_config(config, {.world_size = workload.world}).engine;
  if (const auto model = view.find("model")) workload.model = read_model(*model);
  const Step last = view.integer_or("micro_steps", workload.micro_steps, 1, kMaxMicroSteps);
  workload.micro_steps = last;
  workload.saves = read_steps(view, "saves", last);
  workload.overflows = read_steps(view, "overflows", last);
  workload.async = view.boolean_or("async", false);
  workload.keep_checkpoint_max = view.integer_or("keep_checkpoint_max", 0, 0, kMaxMicroSteps);
  workload.keep_best = view.boolean_or("keep_best", false);
  if (const auto pin = view.find("pin")) workload.pin = pin->integer(1, last);
  workload.block_bytes = view.integer_or("block_bytes", workload.block_bytes, 64, 1 << 20);
  if (const auto stops = view.find("stops")) {
    for (const JsonView& stop : stops->items(kMaxStops))
      workload.stops.push_back(read_stop(stop, last));
  }
  workload.default_generator = view.boolean_or("default_generator", false);
  if (workload.default_generator && !workload.has_one_rank()) {
    view["default_generator"].fail("simulated ranks would share it, so every world must be 1");
  }
  workload.load_weights = view.boolean_or("load_weights", false);
  return workload;
}

Json to_json(const Workload& workload) {
  const Workload usual;
  Json json = {{"world", workload.world}, {"config", to_deepspeed_json(workload.config)}};
  if (workload.model != usual.model) json["model"] = props::to_json(workload.model);
  json["micro_steps"] = workload.micro_steps;
  if (!workload.saves.empty()) json["saves"] = workload.saves;
  if (!workload.overflows.empty()) json["overflows"] = workload.overflows;
  if (workload.async) json["async"] = true;
  if (workload.keep_checkpoint_max > 0) json["keep_checkpoint_max"] = workload.keep_checkpoint_max;
  if (workload.keep_best) json["keep_best"] = true;
  if (workload.pin) json["pin"] = *workload.pin;
  if (workload.block_bytes != usual.block_bytes) json["block_bytes"] = workload.block_bytes;
  for (const Stop& stop : workload.stops) json["stops"].push_back(to_json(stop));
  if (workload.default_generator) json["default_generator"] = true;
  if (workload.load_weights) json["load_weights"] = true;
  return json;
}

}  // namespace derail::props::train
