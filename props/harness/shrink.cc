#include "props/harness/shrink.h"

#include <algorithm>

#include "model/env/error.h"
#include "sim/strategy/strategies.h"

namespace derail::props {
namespace {

Schedule recorded(sim::Recording recording) {
  return {.kind = Schedule::Kind::recorded, .recording = std::move(recording)};
}

class Shrinker {
 public:
  Shrinker(const Suite& suite, const Scenario& failing, RunOptions options, std::uint64_t budget)
      : suite_(suite), options_(std::move(options)), runs_left_(budget), best_(failing) {
    options_.addresses = true;
    Outcome outcome = execute(suite_, failing, options_);
    // A real program may not fail twice.
    if (!outcome.violation) return;
    invariant_ = outcome.violation->invariant;
    keep(failing, std::move(outcome));
  }

  Scenario shrink() {
    if (invariant_.empty()) return best_;
    // The last quarter of the budget is kept for the schedule.
    reserve_ = runs_left_ / 4;
    attempt_with(best_, recorded({}));
    // Each round looks harder for a schedule under which a simpler scenario still fails.
    for (const int fresh_schedules : {0, 3, 12, 48}) {
      fresh_schedules_ = fresh_schedules;
      for (bool progress = true; progress;) {
        progress = drop_faults();
        address_faults();
        progress |= simplify_workload();
      }
    }
    simplify_storage();
    reserve_ = 0;
    sim::shrink_recording(
        [&] { return runs_left_ > 0 ? best_.schedule->recording : sim::Recording(); },
        [&](sim::Recording fewer) { attempt_with(best_, recorded(std::move(fewer))); });
    return best_;
  }

 private:
  void keep(Scenario scenario, Outcome outcome) {
    for (auto idle = outcome.idle_faults.rbegin(); idle != outcome.idle_faults.rend(); ++idle) {
      scenario.faults.erase(scenario.faults.begin() + static_cast<std::ptrdiff_t>(*idle));
    }
    scenario.schedule = recorded(std::move(outcome.recording));
    best_ = std::move(scenario);
    addresses_ = std::move(outcome.addresses);
  }

  bool attempt_with(Scenario candidate, Schedule schedule) {
    if (runs_left_ <= reserve_) return false;
    --runs_left_;
    candidate.schedule = std::move(schedule);
    Outcome outcome;
    try {
      outcome = execute(suite_, candidate, options_);
    } catch (const UsageError&) {
      return false;  // Not every workload suits every kind of storage.
    }
    if (!outcome.violation || outcome.violation->invariant != invariant_) return false;
    keep(std::move(candidate), std::move(outcome));
    return true;
  }

  /// A change moves the questions under the recorded answers, so other schedules are tried too.
  bool attempt(const Scenario& candidate) {
    const Schedule current = *best_.schedule;
    if (attempt_with(candidate, recorded({}))) return true;
    const bool needs_schedule = !current.recording.answers.empty();
    if (needs_schedule && attempt_with(candidate, current)) return true;
    if (!needs_schedule && best_.faults.empty()) return false;
    for (int i = 0; i < fresh_schedules_; ++i) {
      const Schedule fresh =
          i % 3 == 0 && needs_schedule
              ? recorded(sim::shifted(current.recording, runs_left_))
              : Schedule{i % 3 == 2 ? Schedule::Kind::pct : Schedule::Kind::random, runs_left_};
      if (attempt_with(candidate, fresh)) return true;
    }
    return false;
  }

  bool drop_faults() {
    bool progress = false;
    for (std::size_t i = 0; i < best_.faults.size();) {
      Scenario fewer = best_;
      fewer.faults.erase(fewer.faults.begin() + static_cast<std::ptrdiff_t>(i));
      Scenario shorter = best_;
      shorter.faults[i].times /= 2;
      Scenario milder = best_;
      milder.faults[i].effect = sim::Effect::kill;
      if (attempt(fewer) || (shorter.faults[i].times > 0 && attempt(shorter)) ||
          (best_.faults[i].effect == sim::Effect::power_loss && attempt(milder))) {
        progress = true;
      } else {
        ++i;
      }
    }
    return progress;
  }

  /// "The 57th call" moves when the workload is cut; "the first rename of save 20" stays.
  void address_faults() {
    if (addresses_.size() != best_.faults.size() || addresses_ == best_.faults) return;
    Scenario addressed = best_;
    addressed.faults = addresses_;
    if (!attempt_with(addressed, *best_.schedule)) attempt(addressed);
  }

  bool simplify_workload() {
    bool progress = false;
    std::vector<Json> candidates = suite_.simpler(best_.workload);
    // After a success the walk goes on from the same place, since what came before has just failed.
    for (std::size_t i = 0; i < candidates.size() && runs_left_ > reserve_;) {
      Scenario candidate = best_;
      candidate.workload = candidates[i];
      if (attempt(candidate)) {
        progress = true;
        candidates = suite_.simpler(best_.workload);
      } else {
        ++i;
      }
    }
    return progress;
  }

  void simplify_storage() {
    if (best_.storage == sim::Profile::posix) return;
    Scenario candidate = best_;
    candidate.storage = sim::Profile::posix;
    attempt(candidate);
  }

  const Suite& suite_;
  RunOptions options_;
  std::uint64_t runs_left_;
  std::uint64_t reserve_ = 0;
  int fresh_schedules_ = 0;
  std::string invariant_;
  Scenario best_;
  std::vector<sim::Fault> addresses_;
};

}  // namespace

Scenario shrink(const Suite& suite, const Scenario& failing, const RunOptions& options,
                std::uint64_t budget_runs) {
  return Shrinker(suite, failing, options, budget_runs).shrink();
}

}  // namespace derail::props
