#include "props/suites/zero/workload.h"

#include <fmt/format.h>

#include <limits>

#include "model/env/error.h"
#include "model/text/words.h"
#include "model/zero/config/deepspeed_json.h"

namespace derail::props {
namespace {

/// Each backward pass of a one-hot model touches every cell.
constexpr std::size_t kMaxCells = 65'536;
constexpr std::size_t kMaxRankOps = 500'000;
/// Past this, an amplitude or its inverse comes near the ends of fp32.
constexpr double kMaxOneHotScale = 0x1p100;

const std::vector<std::string_view>& overflow_values() {
  static const std::vector<std::string_view> names = {"inf", "-inf", "nan"};
  return names;
}

const std::vector<std::string_view>& asides() {
  static const std::vector<std::string_view> names = {
      "none",         "forward",           "forward_no_grad", "gather",
      "gather_first", "gather_throughout", "read_weights",    "train_before_restore"};
  return names;
}

OverflowSpec read_overflow(const JsonView& view, int world) {
  view.allow_only({"rank", "element", "value"});
  OverflowSpec overflow{
      .rank = static_cast<int>(view.integer_or("rank", 0, 0, world - 1)),
      .element = view.integer_or("element", 0, 0, std::numeric_limits<std::int64_t>::max())};
  if (const auto value = view.find("value")) {
    overflow.value = static_cast<OverflowSpec::Value>(value->one_of(overflow_values()));
  }
  return overflow;
}

/// `action()`, with the place of `view` put before its UsageError.
template <typename Action>
auto at_place(const JsonView& view, const Action& action) {
  try {
    return action();
  } catch (const UsageError& error) {
    view.fail(error.what());
  }
}

void check_size(const ZeroWorkload& workload) {
  const std::size_t micro_batches = count_ops(workload.ops, OpKind::backward);
  if (micro_batches * workload.world > kMaxCells) {
    throw UsageError(fmt::format("{} backward passes on {} are more than {} in all. Use fewer.",
                                 micro_batches, counted(workload.world, "rank"), kMaxCells));
  }
  if (workload.ops.size() * workload.world > kMaxRankOps) {
    throw UsageError(fmt::format("{} ops on {} are more than {} in all. Use fewer.",
                                 workload.ops.size(), counted(workload.world, "rank"),
                                 kMaxRankOps));
  }
}

ZeroWorkload ready(ZeroWorkload workload) {
  check_size(workload);
  if (workload.model.kind == ModelKind::one_hot) {
    workload.config.optimizer = {.kind = OptimizerKind::kSgd, .lr = 1};
    workload.config.schedule = {};
    workload.config.gradient_clipping = 0;
  }
  return workload;
}

}  // namespace

ZeroWorkload read_zero_workload(const JsonView& view) {
  view.allow_only({"ops", "repeat", "world", "config", "model", "overflow", "aside"});
  ZeroWorkload workload;
  const std::int64_t repeat = view.integer_or("repeat", 1, 1, kMaxOps);
  const std::string& ops = view["ops"].string();
  workload.ops = at_place(view["ops"], [&] { return parse_ops(ops, repeat); });
  workload.world = static_cast<int>(view.integer_or("world", workload.world, 1, kMaxWorld));
  const Json empty = Json::object();
  workload.config = read_deepspeed_config(view.find("config").value_or(JsonView(empty, "")),
                                          {.world_size = workload.world})
                        .engine;
  if (const auto model = view.find("model")) workload.model = read_model_spec(*model);
  if (const auto overflow = view.find("overflow")) {
    workload.overflow = read_overflow(*overflow, workload.world);
  }
  if (const auto aside = view.find("aside")) {
    workload.aside = static_cast<Aside>(aside->one_of(asides()));
  }
  at_place(view, [&] { return ZeroPlan(workload); });
  return workload;
}

Json to_json(const ZeroWorkload& workload) {
  Json json = {{"ops", format_ops(workload.ops)},
               {"world", workload.world},
               {"config", to_deepspeed_json(workload.config)}};
  if (workload.model.kind == ModelKind::one_hot) {
    for (const char* key : {"optimizer", "scheduler", "gradient_clipping"}) {
      json["config"].erase(key);
    }
  }
  if (workload.model != ModelSpec{}) json["model"] = to_json(workload.model);
  const OverflowSpec& overflow = workload.overflow;
  if (overflow != OverflowSpec{} && std::ranges::any_of(workload.ops, &Op::inf)) {
    json["overflow"] = {{"rank", overflow.rank},
                        {"element", overflow.element},
                        {"value", overflow_values()[static_cast<std::size_t>(overflow.value)]}};
  }
  if (workload.aside != Aside::none) {
    json["aside"] = asides()[static_cast<std::size_t>(workload.aside)];
  }
  return json;
}

ZeroPlan::ZeroPlan(ZeroWorkload wanted)
    : workload(ready(std::move(wanted))),
      layout(workload.model, workload.world,
             static_cast<int>(count_ops(workload.ops, OpKind::backward))),
      prediction(predict(workload.ops, rules_of(workload.config))) {
  if (!one_hot()) return;
  for (std::size_t index = 0; index < workload.ops.size(); ++index) {
    if (workload.ops[index].kind != OpKind::backward) continue;
    const double scale = prediction.verdicts[index].counters.loss_scale;
    if (scale > kMaxOneHotScale || scale < 1 / kMaxOneHotScale) {
      throw UsageError(fmt::format(
          "op {}: the loss scale would be {:g}, at which fp32 cannot count one-hot inputs. Use "
          "fewer updates, or a scale that changes more slowly.",
          index, scale));
    }
    amplitudes.push_back(1 / scale);
  }
}

}  // namespace derail::props
