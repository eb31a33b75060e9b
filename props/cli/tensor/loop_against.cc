#include "props/cli/tensor/loop_against.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/cli/verdict.h"
#include "props/suites/zero/loop.h"
#include "props/tools/conform/judge.h"

namespace derail::cli {
namespace {

using namespace props::conform;

/// Each step reads a count for every micro-batch, so the replies grow with the square of this.
constexpr std::size_t kMostOps = 1000;

Outcome outcome_of(const props::LoopResult& reference) {
  Outcome outcome;
  for (const props::LoopUpdate& read : reference.updates) {
    Update& update = outcome.updates.emplace_back(read.op);
    for (const auto& [batch, values] : read.counts)
      update.counts[batch] = {values.begin(), values.end()};
  }
  return outcome;
}

std::vector<int> stages_to_show(const Description& target, std::optional<int> stage) {
  if (!stage) return target.stages;
  if (std::ranges::count(target.stages, *stage) > 0) return {*stage};
  throw UsageError(fmt::format("--stage: {} has stages {}, but no stage {}.", target.name,
                               fmt::join(target.stages, ", "), *stage));
}

}  // namespace

Result loop_against(const props::Ops& ops, EngineConfig config, std::optional<int> stage,
                    const RankOptions& ranks) {
  if (ops.size() > kMostOps) {
    throw UsageError(fmt::format("--against takes at most {} ops, not {}.", kMostOps, ops.size()));
  }
  // Before the ranks start, so that a loop which the contract forbids is refused at once.
  std::vector<props::LoopResult> references;
  for (config.stage = 0; config.stage <= 3; ++config.stage) {
    references.push_back(props::run_loop(ops, config, ranks.world));
  }
  catch_interrupts();
  const std::unique_ptr<Target> target = start_ranks(ranks);
  const Description& facts = target->description();
  for (const std::string& note : facts.notes) fmt::print(stderr, "note: {}\n", note);
  if (!config.managed_gradient_accumulation && !facts.unmanaged) {
    throw UsageError(fmt::format("{} has no unmanaged accumulation.", facts.title()));
  }

  const Case test{.loop = {static_cast<int>(config.gradient_accumulation_steps),
                           config.managed_gradient_accumulation, ops}};
  Judge judge(*target);
  Result result{
      .text = fmt::format("{} on {}, {}\n", facts.title(), counted(ranks.world, "rank"),
                          describe(test)),
      .json = {
          {"framework", ranks.framework}, {"versions", facts.versions}, {"stages", Json::array()}}};
  const std::size_t width = std::max(facts.name.size(), std::string_view("reference").size());
  bool made_an_engine = false;
  bool all_same = true;
  for (const int shown : stages_to_show(facts, stage)) {
    const props::LoopResult& reference = references.at(std::min(shown, 3));
    const Outcome actual = judge.outcome(test, shown);
    const bool departs = judge.departs(test, shown);
    made_an_engine |= !actual.refused() || actual.refused_op.has_value();
    all_same &= !departs;
    const std::string_view verdict = departs ? name_of(judge.kind(test, shown)) : "same";
    if (reference.violation || (departs && is_fault(judge.kind(test, shown)))) {
      result.status = Status::found;
    }
    result.text +=
        fmt::format("\nstage {}: {}\n  {:{}}  {}\n  {:{}}  {}\n", shown, verdict, "reference",
                    width, describe(outcome_of(reference)), facts.name, width, describe(actual));
    if (reference.violation) {
      result.text += fmt::format("  the reference breaks {}\n", reference.violation->invariant);
    }
    result.json["stages"].push_back({{"stage", shown},
                                     {"verdict", verdict},
                                     {"reference", props::to_json(reference)},
                                     {"actual", to_json(actual)}});
  }
  if (!made_an_engine) {
    withhold_pass(facts.name + " refused the config at every stage, so no op was run.", result);
  } else if (all_same && props::count_ops(ops, props::OpKind::step) == 0) {
    withhold_pass("the loop has no step, so there is no update to compare.", result);
  }
  return result;
}

}  // namespace derail::cli
