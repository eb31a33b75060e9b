#include "model/checkpoint/retention.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

constexpr Step kLastStep = 11;

/// One job's directory. Its steps may have gone back, and results may be of pruned steps.
struct Directory {
  RetentionPolicy policy;
  std::vector<CheckpointInfo> complete;
  std::vector<std::pair<Step, double>> results;
  std::set<Step> pinned;

  std::vector<Verdict> verdicts() const {
    std::string text;
    for (const auto& [step, value] : results) text += format_eval_line(step, {{"auc", value}});
    return decide_retention(complete, policy, parse_eval_log(text, "evals"), pinned);
  }
  std::set<Step> kept(std::optional<KeepReason> reason = std::nullopt) const {
    std::set<Step> steps;
    for (const Verdict& verdict : verdicts()) {
      if (reason ? std::ranges::count(verdict.reasons, *reason) > 0 : verdict.kept()) {
        steps.insert(verdict.checkpoint.step);
      }
    }
    return steps;
  }
};

Directory any_directory() {
  const auto any_step = [] { return *between(0, kLastStep); };
  Directory directory{
      {.keep_checkpoint_max = *between(1, 3).as("keep"),
       .exporter_type = yes_or_no("best") ? ExporterType::best : ExporterType::latest,
       .metric_larger_is_better = yes_or_no("larger is better"),
       .keep_best = *between(1, 3).as("keep_best"),
       .keep_awaiting_eval = *between(0, 2).as("keep_awaiting_eval"),
       .keep_every_steps = *rc::gen::element(0, 0, 4).as("keep_every_steps")}};
  Step highest = -1;
  for (const Step step : list_of("saves", 16, any_step)) {
    std::erase_if(directory.complete, [&](const CheckpointInfo& old) { return old.step == step; });
    highest = std::max(highest, step);
    directory.complete.push_back({.step = step, .highest_step = highest});
  }
  directory.results = list_of("results", 16, [&] {
    const Step step = any_step();
    return std::pair(step, *rc::gen::element<double>(0, 0.5, 1, -1, NAN, INFINITY, -INFINITY));
  });
  for (const Step step : list_of("pins", 2, any_step)) directory.pinned.insert(step);
  return directory;
}

TEST(RetentionProperty, KeepsTheRecentPinnedAndPeriodicAndBoundedlyManyMore) {
  expect_property(500, [] {
    const Directory directory = any_directory();
    const RetentionPolicy& policy = directory.policy;
    const std::set<Step> kept = directory.kept();
    std::int64_t later = std::ssize(directory.complete);
    std::int64_t others = 0;
    for (const CheckpointInfo& checkpoint : directory.complete) {
      const Step step = checkpoint.step;
      if (--later < policy.keep_checkpoint_max || directory.pinned.contains(step) ||
          (policy.keep_every_steps > 0 && step % policy.keep_every_steps == 0)) {
        RC_ASSERT(kept.contains(step));
      } else if (kept.contains(step)) {
        ++others;
      }
    }
    const std::int64_t best = policy.exporter_type == ExporterType::best ? policy.keep_best : 0;
    // The one evaluated last may then stay, to show which come after it.
    const bool went_back = !std::ranges::is_sorted(directory.complete, {}, &CheckpointInfo::step);
    const bool may_need_last = went_back && policy.keep_awaiting_eval > 0;
    RC_ASSERT(others <= best + policy.keep_awaiting_eval + (may_need_last ? 1 : 0));
  });
}

TEST(RetentionProperty, TheBestAreThoseThatFewestBeat) {
  expect_property(500, [] {
    Directory directory = any_directory();
    directory.policy.exporter_type = ExporterType::best;
    // A step's last line gives its score, and its first breaks a tie.
    std::map<Step, std::pair<double, int>> standings;
    int line = 0;
    for (const auto& [step, value] : directory.results) {
      if (std::ranges::count(directory.complete, step, &CheckpointInfo::step) == 0) continue;
      auto& standing = standings.try_emplace(step, 0, --line).first->second;
      standing.first = directory.policy.metric_larger_is_better.value_or(true) ? value : -value;
    }
    std::erase_if(standings, [](const auto& entry) { return std::isnan(entry.second.first); });
    std::set<Step> expected;
    for (const auto& [step, own] : standings) {
      const auto beats = [&](const auto& other) { return other.second > own; };
      if (std::ranges::count_if(standings, beats) < directory.policy.keep_best)
        expected.insert(step);
    }
    RC_ASSERT(directory.kept(KeepReason::best) == expected);
  });
}

TEST(RetentionProperty, KeepingMoreNeverDeletesMore) {
  expect_property(500, [] {
    const Directory directory = any_directory();
    Directory generous = directory;
    generous.policy.keep_checkpoint_max += *between(0, 2).as("more recent");
    generous.policy.keep_best += *between(0, 2).as("more best");
    generous.policy.keep_awaiting_eval += *between(0, 2).as("more awaiting");
    generous.pinned.insert(*between(0, kLastStep).as("a further pin"));
    RC_ASSERT(std::ranges::includes(generous.kept(), directory.kept()));
  });
}

TEST(RetentionProperty, ASecondPassFindsNothingToDelete) {
  expect_property(2000, [] {
    Directory directory = any_directory();
    const std::set<Step> kept = directory.kept();
    std::erase_if(directory.complete, [&](const CheckpointInfo& checkpoint) {
      return !kept.contains(checkpoint.step);
    });
    RC_ASSERT(directory.kept() == kept);
  });
}

// So a pass that is cut short, wherever that is, changes nothing about what stays in the end.
TEST(RetentionProperty, WhileStepsGoForwardDeletingExpiredOnesChangesNoVerdict) {
  expect_property(500, [] {
    Directory directory = any_directory();
    std::ranges::sort(directory.complete, {}, &CheckpointInfo::step);
    for (CheckpointInfo& checkpoint : directory.complete) checkpoint.highest_step = checkpoint.step;
    const std::set<Step> kept = directory.kept();
    const std::int64_t deleted = *between(0, (2 << kLastStep) - 1).as("deleted steps, as bits");
    std::erase_if(directory.complete, [&](const CheckpointInfo& checkpoint) {
      return !kept.contains(checkpoint.step) && (deleted >> checkpoint.step & 1) != 0;
    });
    RC_ASSERT(directory.kept() == kept);
  });
}

}  // namespace
}  // namespace derail::testing
