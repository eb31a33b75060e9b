#include "props/suites/zero/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/text/words.h"
#include "props/suites/zero/counts.h"
#include "props/suites/zero/fields.h"
#include "props/suites/zero/invariants.h"
#include "props/suites/zero/oracle.h"
#include "props/suites/zero/rates.h"
#include "props/suites/zero/story.h"

namespace derail::props {
namespace {

using Effect = Verdict::Effect;

std::string describe_element(const ZeroPlan& plan, std::size_t parameter, std::int64_t element) {
  return fmt::format("{}[{}]", plan.layout.parameters[parameter].name, element);
}

std::string differing_state(const Observation& ours, const Observation& theirs) {
  const auto fields = [](const Observation& observation) {
    Fields all = fields_of(observation.progress);
    all["boundary flag"] = observation.boundary ? 1 : 0;
    all["learning rate"] = observation.learning_rate;
    return all;
  };
  return differing_fields(fields(ours), fields(theirs));
}

const WeightChange* first_change(const Row& row) {
  for (const Observation& observation : row) {
    if (!observation.changes.empty()) return observation.changes.data();
  }
  return nullptr;
}

class Judge {
 public:
  Judge(const ZeroPlan& plan, const Transcript& transcript, Run& run)
      : plan_(plan),
        config_(plan.workload.config),
        transcript_(transcript),
        run_(run),
        contract_(rules_of(config_)),
        weights_(initial_weights(plan.layout, 0)) {
    if (!plan.one_hot()) oracle_.emplace(plan, run.device());
  }

  void judge() {
    const std::size_t count = transcript_.rows.size();
    check_start();
    for (op_ = 0; op_ < count && !run_.failed(); ++op_) check_call();
    std::int64_t micro_step_id = 0;
    for (op_ = 0; op_ < count && !run_.failed(); ++op_) check_counters(micro_step_id);
    for (op_ = 0; op_ < count && !run_.failed(); ++op_) check_warnings();
  }

 private:
  const Row& row() const { return transcript_.rows[op_]; }
  Op op() const { return plan_.workload.ops[op_]; }

  template <typename... Values>
  void check(const Invariant& invariant, bool holds, fmt::format_string<const Values&...> format,
             const Values&... values) {
    run_.check(invariant, holds, [&] { return explain(fmt::format(format, values...)); });
  }
  std::string explain(std::string_view text) const {
    return fmt::format("{}: {}", describe_op(plan_, op_), text);
  }

  void check_start() {
    hashes_ = hashes_in_dtype(plan_.layout, weights_, config_.dtype);
    for (const Observation& observation : transcript_.start) {
      // A frozen parameter has no master copy, and so is rounded. What forward reads is checked.
      const auto change = std::ranges::find_if(observation.changes, [&](const WeightChange& one) {
        return plan_.layout.parameters[one.parameter].trainable;
      });
      run_.check(kForwardSeesWeights, change == observation.changes.end(), [&] {
        return fmt::format("{} starts at {}, but rank 0 built it with {}",
                           describe_element(plan_, change->parameter, change->element),
                           change->value, weights_[change->parameter][change->element]);
      });
    }
    apply_changes(transcript_.start, weights_);
  }

  void check_call() {
    const std::string_view reason = contract_.refusal(op());
    for (std::size_t rank = 0; rank < row().size(); ++rank) {
      const std::optional<std::string>& refusal = row()[rank].refusal;
      if (reason.empty()) {
        check(kValidCallsSucceed, !refusal, "rank {} refused it: {}", rank, refusal.value_or(""));
      } else {
        check(kInvalidCallsRefused, refusal.has_value(), "{}, but rank {} accepted it", reason,
              rank);
      }
    }
    if (run_.failed()) return;
    check_ranks_agree();
    if (op().kind == OpKind::backward || plan_.workload.aside != Aside::none) check_forward();

    const std::optional<WindowGradient> gradient = gradient_of_update();
    const Verdict& verdict = verdicts_.emplace_back(contract_.apply(op()));
    if (op().kind != OpKind::step && op().kind != OpKind::restart) return;
    if (verdict.effect == Effect::skipped) {
      check_skipped(verdict);
    } else if (plan_.one_hot()) {
      check_counts(verdict);
    } else if (gradient) {
      check_update(*gradient);
    } else {
      check_nothing_moves(kMatchesOracle, "no update is due");
    }
    if (first_change(row()) == nullptr) return;
    apply_changes(row(), weights_);
    hashes_ = hashes_in_dtype(plan_.layout, weights_, config_.dtype);
  }

  void check_ranks_agree() {
    const Observation& first = row()[0];
    for (std::size_t rank = 1; rank < row().size(); ++rank) {
      const Observation& other = row()[rank];
      const bool same = other.progress == first.progress && other.boundary == first.boundary &&
                        other.learning_rate == first.learning_rate;
      run_.check(kRanksAgree, same, [&] {
        return explain(
            fmt::format("unlike rank 0, rank {} has {}", rank, differing_state(other, first)));
      });
      check(kRanksAgree, other.weights_digest == first.weights_digest,
            "rank {} has another digest of the weights than rank 0", rank);
    }
  }

  void check_forward() {
    for (std::size_t rank = 0; rank < row().size(); ++rank) {
      check(kForwardSeesWeights, row()[rank].constant_buffer == 1,
            "rank {} has {} in a buffer that rank 0 built with 1", rank,
            row()[rank].constant_buffer);
      for (const auto [parameter, hash] : row()[rank].seen) {
        check(kForwardSeesWeights, hash == hashes_[parameter],
              "rank {} read other values for {} than its master weights in {}", rank,
              plan_.layout.parameters[parameter].name, dtype_name(config_.dtype));
      }
    }
  }

  /// For an MLP's update that no backward:inf has spoilt. Tells the contract of an overflow that
  /// the model had by itself.
  std::optional<WindowGradient> gradient_of_update() {
    if (!oracle_ || WindowContract(contract_).apply(op()).effect != Effect::applied) {
      return std::nullopt;
    }
    const WindowCounters counters = contract_.counters();
    WindowGradient gradient = oracle_->gradient(weights_, contract_.held(), counters.loss_scale);
    const bool skipped = row()[0].progress.counters.skipped_steps > counters.skipped_updates;
    run_.excuse(Excuse::either_overflow, gradient.overflow == Overflow::possible);
    if (gradient.overflow == Overflow::certain ||
        (gradient.overflow == Overflow::possible && skipped)) {
      contract_.overflow();
    }
    return gradient;
  }

  void check_nothing_moves(const Invariant& invariant, std::string_view why) {
    const WeightChange* change = first_change(row());
    run_.check(invariant, change == nullptr, [&] {
      return explain(fmt::format("{}, but {} went from {} to {}", why,
                                 describe_element(plan_, change->parameter, change->element),
                                 weights_[change->parameter][change->element], change->value));
    });
  }

  void check_skipped(const Verdict& verdict) {
    check_nothing_moves(kOverflowSkipsUpdate, "a gradient is not finite");
    check(kOverflowSkipsUpdate,
          row()[0].progress.counters.skipped_steps >= verdict.counters.skipped_updates,
          "a gradient is not finite, but the update was not counted as skipped");
  }

  void check_counts(const Verdict& verdict) {
    const Counts expected = counts_of_one(plan_, verdict.micro_batches);
    const CountReading reading = read_counts(plan_, weights_, row());
    run_.check(kCountsOnce, reading.counts == expected, [&] {
      return explain(fmt::format("expected it to apply {}; it applied {}",
                                 describe_counts(expected), describe_counts(reading.counts)));
    });
    if (const auto& stray = reading.stray) {
      check(kCountsOnce, false, "{} went to {}, although no micro-batch has a gradient for it",
            describe_element(plan_, stray->parameter, stray->element), stray->value);
    }
  }

  /// With no bound, both must still be finite or both not, unless Adam may divide 0 by 0.
  bool admits(const Bounded& bound, double actual) {
    if (!run_.excuse(Excuse::no_error_bound, !bound.is_known())) return bound.admits(actual);
    return config_.optimizer.eps == 0 || std::isfinite(actual) == std::isfinite(bound.value);
  }

  void check_update(const WindowGradient& gradient) {
    Weights after = weights_;
    apply_changes(row(), after);
    const auto expected = oracle_->update(weights_, gradient);
    std::optional<std::pair<std::size_t, std::size_t>> wrong;
    for (std::size_t parameter = 0; parameter < after.size() && !wrong; ++parameter) {
      for (std::size_t element = 0; element < after[parameter].size() && !wrong; ++element) {
        if (!admits(expected[parameter][element], after[parameter][element])) {
          wrong = {parameter, element};
        }
      }
    }
    run_.check(kMatchesOracle, !wrong, [&] {
      const auto [parameter, element] = *wrong;
      const double before = weights_[parameter][element];
      const Bounded bound = expected[parameter][element];
      return explain(fmt::format("expected {} to move by {:.6g}, within {:.2g}; it moved by {:.6g}",
                                 describe_element(plan_, parameter, element), bound.value - before,
                                 bound.error, after[parameter][element] - before));
    });
    for (const Observation& observation : row()) {
      const double norm = observation.gradient_norm.value_or(0);
      check(kMatchesOracle, admits(gradient.norm, norm),
            "expected a gradient norm of {:.6g}, within {:.2g}; it is {:.6g}", gradient.norm.value,
            gradient.norm.error, norm);
    }
  }

  void check_counters(std::int64_t& micro_step_id) {
    const Verdict& verdict = verdicts_[op_];
    if (op().kind == OpKind::backward) ++micro_step_id;
    if (op().kind == OpKind::step && verdict.effect != Effect::none &&
        verdict.effect != Effect::refused) {
      micro_step_id = 0;
    }
    const auto compare = [&](std::string_view name, auto actual, auto expected) {
      check(kCountersInStep, actual == expected, "expected {} to be {}; it is {}", name, expected,
            actual);
    };
    const WindowCounters& expected = verdict.counters;
    const Observation& observed = row()[0];
    const Counters& counters = observed.progress.counters;
    compare("micro_steps", counters.micro_steps, expected.micro_steps);
    compare("skipped_steps", counters.skipped_steps, expected.skipped_updates);
    compare("global_steps", counters.global_steps,
            expected.applied_updates + expected.skipped_updates);
    compare("the micro-step id", counters.micro_step_id, micro_step_id);
    compare("the boundary flag", observed.boundary, expected.boundary);
    compare("the loss scale", observed.progress.loss_scale.scale, expected.loss_scale);

    // Both are a few operations in fp64 on numbers no larger than these.
    const ScheduleConfig& schedule = config_.schedule;
    const double rate = expected_rate(schedule, config_.optimizer.lr, expected.applied_updates);
    const double largest = std::max(
        {rate, config_.optimizer.lr, schedule.warmup_min_lr, schedule.warmup_max_lr.value_or(0)});
    check(kCountersInStep, Bounded{rate, 0x1p-48 * largest}.admits(observed.learning_rate),
          "expected the lr to be {}; it is {}", rate, observed.learning_rate);
  }

  void check_warnings() {
    const int expected = verdicts_[op_].warns ? 1 : 0;
    for (std::size_t rank = 0; rank < row().size(); ++rank) {
      const int actual = row()[rank].zero_grad_warnings;
      if (op().kind != OpKind::zero_grad && actual == 0) continue;
      check(kOneWarning, actual == expected, "expected {} that names force; rank {} gave {}",
            expected == 1 ? "a warning" : "no warning", rank, actual);
    }
  }

  const ZeroPlan& plan_;
  const EngineConfig& config_;
  const Transcript& transcript_;
  Run& run_;
  WindowContract contract_;
  std::optional<Oracle> oracle_;
  /// The master weights before the current op, and their hashes in the model's dtype.
  Weights weights_;
  std::vector<std::uint64_t> hashes_;
  std::vector<Verdict> verdicts_;
  std::size_t op_ = 0;
};

/// How the weights of a play and of its twin differ after one call, if they do. Both were `before`.
std::string weight_difference(const ZeroPlan& plan, const Weights& before, const Row& row,
                              const Row& twin, std::string_view how) {
  if (first_change(row) == nullptr && first_change(twin) == nullptr) return {};
  if (plan.one_hot()) {
    const Counts counts = read_counts(plan, before, row).counts;
    const Counts twin_counts = read_counts(plan, before, twin).counts;
    if (counts != twin_counts) {
      return fmt::format("it applied {}; {}, {}", describe_counts(counts), how,
                         describe_counts(twin_counts));
    }
  }
  Weights ours = before;
  Weights theirs = before;
  apply_changes(row, ours);
  apply_changes(twin, theirs);
  for (std::size_t parameter = 0; parameter < ours.size(); ++parameter) {
    const auto [one, other] = std::ranges::mismatch(
        ours[parameter], theirs[parameter],
        [](float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); });
    if (one == ours[parameter].end()) continue;
    return fmt::format("{} is {}; {}, {}",
                       describe_element(plan, parameter, one - ours[parameter].begin()), *one, how,
                       *other);
  }
  return {};
}

std::string state_difference(const Row& row, const Row& twin, std::string_view how) {
  for (std::size_t rank = 0; rank < row.size(); ++rank) {
    const Observation& ours = row[rank];
    const Observation& theirs = twin[rank];
    if (ours.progress != theirs.progress || ours.boundary != theirs.boundary) {
      return fmt::format("{}, rank {} has {}", how, rank, differing_state(theirs, ours));
    }
    if (ours.seen != theirs.seen || ours.own_state != theirs.own_state) {
      return fmt::format("rank {} has other {} than {}", rank,
                         ours.seen != theirs.seen ? "weights" : "buffers or random numbers", how);
    }
  }
  return {};
}

}  // namespace

void judge(const ZeroPlan& plan, const Transcript& transcript, Run& run) {
  Judge(plan, transcript, run).judge();
}

void judge_twin(const ZeroPlan& plan, const Transcript& transcript, const Transcript& twin,
                Version version, Run& run) {
  const bool restarts = version == Version::without_restarts;
  const std::string_view how = restarts ? "with no restart" : "with every call on the engine";
  std::string weights_differ;
  std::string states_differ;
  Weights weights = initial_weights(plan.layout, 0);
  apply_changes(transcript.start, weights);
  for (std::size_t op = 0; op < transcript.rows.size() && weights_differ.empty(); ++op) {
    const auto keep_first = [&](std::string& first, const std::string& difference) {
      if (!first.empty() || difference.empty()) return;
      first = fmt::format("{}: {}", describe_op(plan, op), difference);
    };
    const Row& row = transcript.rows[op];
    keep_first(weights_differ, weight_difference(plan, weights, row, twin.rows[op], how));
    keep_first(states_differ, state_difference(row, twin.rows[op], how));
    apply_changes(row, weights);
  }
  run.check(restarts ? kRestartChangesNothing : kCallsInterchangeable,
            weights_differ.empty() && states_differ.empty(),
            [&] { return weights_differ.empty() ? states_differ : weights_differ; });
}

void show_updates(const ZeroPlan& plan, const Transcript& transcript, Run& run) {
  Weights weights = initial_weights(plan.layout, 0);
  for (std::size_t op = 0; op < transcript.rows.size(); ++op) {
    const Verdict& verdict = plan.prediction.verdicts[op];
    UpdateCounts update{.label = fmt::format("op {}", op)};
    if (verdict.effect == Effect::applied) {
      for (const auto& [number, counts] : counts_of_one(plan, verdict.micro_batches)) {
        update.expected[number] = 1;
      }
    }
    for (const auto& [number, counts] : read_counts(plan, weights, transcript.rows[op]).counts) {
      update.actual[number] =
          std::ranges::max(counts, {}, [](double count) { return std::abs(count - 1); });
    }
    if (!update.expected.empty() || !update.actual.empty()) run.show_update(std::move(update));
    apply_changes(transcript.rows[op], weights);
  }
}

}  // namespace derail::props
