#include "props/tools/crash/search.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/os/interrupts.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/builtin.h"
#include "props/tools/crash/losses.h"
#include "props/tools/crash/operation_chart.h"
#include "props/tools/crash/sanity_checks.h"
#include "props/tools/crash/story.h"

namespace derail::props::crash {
namespace {

/// The time for so many checks is held back, to narrow down a failure that comes last.
constexpr int kReservedChecks = 10;

/// By index into the plan, the verdict on each state, or null if it was not tried.
std::vector<const Verdict*> try_states(const Plan& plan, Trials& trials, Diagnoser& diagnoser,
                                       Deadline end, std::chrono::milliseconds most_reserved) {
  using Clock = std::chrono::steady_clock;
  const auto first_check = Clock::now();
  std::vector<const Verdict*> tried(plan.states.size());
  std::size_t count = 0;
  std::vector<std::size_t> queue(plan.states.size());
  for (std::size_t index = 0; index < queue.size(); ++index) queue[index] = index;
  for (std::size_t next = 0; next < queue.size(); ++next) {
    const State& state = plan.states[queue[next]].state;
    if (next < plan.states.size() && diagnoser.is_foregone(state)) {
      queue.push_back(next);
      continue;
    }
    const auto now = Clock::now();
    const Clock::duration each = (now - first_check) / static_cast<std::int64_t>(trials.checks());
    const bool is_late =
        now + std::min<Clock::duration>(each * kReservedChecks, most_reserved) > end;
    // The final state has been checked, and its failure is told however late it is.
    if (is_late && (next > 0 || trials.fails(state) == false)) break;
    show_progress(fmt::format("{} of {} states, {} found", count++, plan.states.size(),
                              diagnoser.groups().size()));
    const Verdict* verdict = trials.verdict(state);
    if (verdict == nullptr) break;
    tried[queue[next]] = verdict;
    if (verdict->failed()) diagnoser.add(state, *verdict);
  }
  show_progress({});
  return tried;
}

Coverage coverage_of(CrashModel model, const Plan& plan, const std::vector<const Verdict*>& tried,
                     const NamePatterns& patterns) {
  Coverage coverage{model == CrashModel::power ? "power" : "kill"};
  std::set<PatternId> owed = plan.unlisted;
  std::set<PatternId> reached;
  for (std::size_t index = 0; index < plan.states.size(); ++index) {
    if (plan.states[index].state.model != model) continue;
    ++coverage.total;
    if (tried[index] != nullptr) ++coverage.tried;
    (tried[index] != nullptr ? reached : owed).insert(plan.states[index].pattern);
  }
  for (const PatternId pattern : owed) {
    if (!reached.contains(pattern)) coverage.never_tried.push_back(patterns.name(pattern));
  }
  return coverage;
}

/// Why the search earns no pass, or else empty.
std::string shortfall(const Findings& findings, const Trials& trials) {
  if (findings.total_is_known && findings.states_total() == 1) {
    return "the program wrote only what was there already, so no crash leaves anything else.";
  }
  if (trials.checks() < 2) return "--time ran out before any crash was tried.";
  for (const Coverage& each : findings.coverage) {
    if (each.tried == 0 && each.total > 0) {
      return fmt::format("--time ran out before any {} was tried.", fault_in_words(each.fault));
    }
  }
  return {};
}

}  // namespace

Findings search_states(const Options& options, Trials& trials) {
  using Clock = std::chrono::steady_clock;
  const sim::RecordedRun& run = trials.run();
  const State end = killed_at(run, run.steps.size());
  // If the end fails, the start is the likeliest to show that the check can pass at all.
  if (final_state_fails(trials)) trials.fails(killed_at(run, 0));
  const NamePatterns patterns(run, trials.opened(end));

  const auto start = Clock::now();
  const Plan plan = make_plan(run, options.model, patterns, trials.fingerprints(), [&] {
    return interrupted() || Clock::now() > start + options.time / 4;
  });
  trials.set_deadline(start + options.time);
  Diagnoser diagnoser(trials, plan, patterns);
  const std::vector<const Verdict*> tried =
      try_states(plan, trials, diagnoser, start + options.time, options.time / 5);
  require_a_pass(trials);

  Findings findings = findings_of(run);
  findings.seconds = std::chrono::duration<double>(Clock::now() - start).count();
  findings.total_is_known = plan.whole;
  findings.checks = trials.checks();
  findings.coverage.push_back(coverage_of(CrashModel::kill, plan, tried, patterns));
  if (options.model == CrashModel::power) {
    findings.coverage.push_back(coverage_of(CrashModel::power, plan, tried, patterns));
  }
  findings.chart = operation_chart(run, options.model, plan, tried, announcing_verb(options.check));
  if (plan.sampled) {
    findings.notes.push_back(fmt::format(
        "Where more than {} operations were unsynced, their combinations were only sampled.",
        kAllSubsetsUpTo));
  }
  for (const Group& group : diagnoser.groups()) {
    Defect defect = explain(run, group, announcing_verb(options.check));
    keep_evidence(trials, group.first.state, options.out, defect);
    add_symptoms(trials, group.symptoms, defect);
    findings.list.push_back(std::move(defect));
  }
  findings.no_verdict = shortfall(findings, trials);
  require_check_sees_the_save(trials, findings);
  return findings;
}

}  // namespace derail::props::crash
