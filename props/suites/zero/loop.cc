#include "props/suites/zero/loop.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "model/env/error.h"
#include "model/text/words.h"
#include "props/suites/zero/judge.h"
#include "props/suites/zero/play.h"
#include "props/suites/zero/story.h"

namespace derail::props {
namespace {

Json count_json(double count) {
  const bool whole = std::abs(count) < 0x1p53 && count == std::round(count);
  return whole ? Json(static_cast<std::int64_t>(count)) : Json(count);
}

std::string listed(const std::vector<int>& micro_batches) {
  constexpr std::size_t kLongestList = 8;
  if (micro_batches.size() > kLongestList) {
    return fmt::format("micro-batches {}-{}", micro_batches.front(), micro_batches.back());
  }
  return fmt::format("micro-batch{} {}", micro_batches.size() > 1 ? "es" : "",
                     fmt::join(micro_batches, ", "));
}

/// What a call that moved no weight did, if that is worth a line.
std::string describe_verdict(const Verdict& verdict) {
  using enum Verdict::Effect;
  if (verdict.warns) return "is ignored in mid-window, with a warning";
  if (verdict.effect == empty) return "has nothing to apply";
  if (verdict.effect == skipped) {
    return fmt::format("skips the update for an overflow, and drops {}",
                       listed(verdict.micro_batches));
  }
  if (verdict.effect != cleared || verdict.micro_batches.empty()) return {};
  return fmt::format("drops {}", listed(verdict.micro_batches));
}

}  // namespace

LoopResult run_loop(const Ops& ops, const EngineConfig& config, int world) {
  const ZeroPlan plan({.ops = ops, .world = world, .config = config});
  if (const auto refused = plan.prediction.first_refused) {
    throw UsageError(fmt::format("{}: {}.", describe_op(plan, *refused),
                                 plan.prediction.verdicts[*refused].reason));
  }
  sim::World cluster(/*seed=*/0);
  Run run(cluster, nullptr, "cpu");
  LoopResult result;
  if (const std::optional<Transcript> transcript = play(plan, Version::as_written, run)) {
    Weights weights = initial_weights(plan.layout, 0);
    for (std::size_t op = 0; op < ops.size(); ++op) {
      const Row& row = transcript->rows[op];
      if (Counts counts = read_counts(plan, weights, row).counts; !counts.empty()) {
        result.updates.push_back({.op = op, .counts = std::move(counts)});
      }
      apply_changes(row, weights);
      result.zero_grad_warnings += row[0].zero_grad_warnings;
      if (row[0].progress.counters.global_steps > std::ssize(result.loss_scales)) {
        result.loss_scales.push_back(row[0].progress.loss_scale.scale);
      }
    }
    judge(plan, *transcript, run);
  }
  result.violation = run.violation();
  return result;
}

Json to_json(const LoopResult& result) {
  Json updates = Json::array();
  for (const LoopUpdate& update : result.updates) {
    Json counts = Json::object();
    for (const auto& [micro_batch, values] : update.counts) {
      Json list = Json::array();
      for (const double value : values) list.push_back(count_json(value));
      // Keys are distinct, and looking each one up would take quadratic time.
      counts.get_ref<Json::object_t&>().emplace_back(std::to_string(micro_batch),
                                                     values.size() == 1 ? list[0] : list);
    }
    updates.push_back({{"op", update.op}, {"counts", std::move(counts)}});
  }
  Json json = {{"updates", std::move(updates)}, {"zero_grad_warnings", result.zero_grad_warnings}};
  if (const auto& violation = result.violation) {
    json["violation"] = {{"invariant", violation->invariant},
                         {"explanation", violation->explanation}};
  }
  return json;
}

std::string describe_loop(const Ops& ops, const EngineConfig& config, int world,
                          const LoopResult& result) {
  std::string text = describe_setup({.world = world, .config = config}) + '\n';
  WindowContract contract(rules_of(config));
  auto update = result.updates.begin();
  for (std::size_t op = 0; op < ops.size(); ++op) {
    std::string line = describe_verdict(contract.apply(ops[op]));
    if (update != result.updates.end() && update->op == op) {
      line = fmt::format("applies {}", describe_counts((update++)->counts));
    }
    if (!line.empty()) text += fmt::format("  op {:<4} {} {}\n", op, word_of(ops[op]), line);
  }
  if (!contract.held().empty()) {
    text += fmt::format("  at the end, the window still holds {}\n", listed(contract.held()));
  }
  if (config.dtype == Dtype::kFp16 && !result.loss_scales.empty()) {
    text += fmt::format("loss scale after each update: {}\n", fmt::join(result.loss_scales, ", "));
  }
  text += fmt::format("{}, {}\n", counted(result.updates.size(), "update"),
                      counted(result.zero_grad_warnings, "zero_grad warning"));
  if (const auto& violation = result.violation) {
    text += fmt::format("FAILED {}\n  {}\n", violation->invariant, violation->explanation);
  }
  return text;
}

}  // namespace derail::props
