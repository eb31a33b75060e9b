#include "props/suites/checkpoint/watcher.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "props/suites/checkpoint/invariants.h"
#include "props/suites/checkpoint/removal.h"

namespace derail::props {
namespace {

constexpr std::string_view kLeader = "rank 0";
constexpr std::string_view kOtherJob = "other_job";
/// One that was about to begin, and one that was pending.
constexpr int kMostPassesUnasked = 2;

bool is_worker(std::string_view task) { return task.starts_with("pruner"); }

bool has_step(const std::vector<Commit>& commits, Step step) {
  return std::ranges::find(commits, step, &Commit::step) != commits.end();
}

}  // namespace

Watcher::Call::Call(Watcher& watcher, std::string activity)
    : watcher_(watcher),
      by_leader_(watcher.run_.world().scheduler().caller().process == kLeader),
      disturbances_(watcher.disturbances()) {
  Manager& manager = watcher.own_manager();
  ++manager.calls_in_progress;
  manager.in_prune = activity == "prune";
  watcher.run_.world().scheduler().set_activity(std::move(activity));
}

Watcher::Call::~Call() {
  Manager& manager = watcher_.own_manager();
  --manager.calls_in_progress;
  manager.passes_unasked = 0;
  manager.in_prune = false;
  watcher_.run_.world().scheduler().set_activity({});
}

void Watcher::Call::requested_prune() {
  if (by_leader_) watcher_.own_manager().request = disturbances_;
}

void Watcher::Call::closed() {
  std::optional<std::size_t>& request = watcher_.own_manager().request;
  if (!by_leader_ || !request) return;
  request = disturbances_;
  watcher_.own_manager().saving.reset();
  watcher_.check_settled(kSettlesAfterClose, "the manager has closed");
  request.reset();
}

Watcher::Watcher(Run& run, std::string model_dir, RetentionPolicy policy)
    : run_(run),
      policy_(std::move(policy)),
      history_(run, std::move(model_dir)),
      durability_(run, history_) {
  run.world().disk().on_call([this](const sim::StorageCall& call) { observe(call); });
  run.world().disk().on_change([this](const sim::Change& change) { observe(change); });
  run.world().scheduler().on_idle([this] { check_idle(); });
}

Watcher::~Watcher() {
  run_.world().disk().on_call({});
  run_.world().disk().on_change({});
  run_.world().scheduler().on_idle({});
}

Watcher::Manager& Watcher::manager_of(std::string_view process) {
  const auto found = managers_.find(process);
  return found != managers_.end() ? found->second : managers_[std::string(process)];
}

Watcher::Manager& Watcher::own_manager() {
  // Each call and each pass comes here as it begins and ends, and is judged by what came before.
  run_.world().scheduler().touch(sim::Shared::oracle, 0, sim::Access::read);
  return manager_of(run_.world().scheduler().caller().process);
}

ManagerOptions Watcher::options() {
  const sim::Scheduler& scheduler = run_.world().scheduler();
  own_manager() = {.misses_dropped_lines = history_.has_dropped_eval_lines()};
  if (scheduler.caller().process == kLeader) leader_ = scheduler.current_process();
  return {.model_dir = history_.model_dir(),
          .retention = policy_,
          .on_pass_begin = [this] { begin_pass(); },
          .on_pass_end = [this](const PruneReport& report) { end_pass(report); }};
}

DataloaderState Watcher::save_begins(SaveNumber save, int job, Step step, std::size_t least_files) {
  own_manager().saving = {save, step};
  history_.save_begins(save, job, step, least_files);
  return {{std::string(kSaveKey), save}};
}

void Watcher::pinned(Step step) { own_manager().pins.insert(step); }

void Watcher::unpinned(Step step) {
  std::multiset<Step>& pins = own_manager().pins;
  if (const auto found = pins.find(step); found != pins.end()) pins.erase(found);
}

bool Watcher::other_job_acted_since(Moment moment) const {
  return last_change_[run_.world().scheduler().caller().process == kOtherJob ? 0 : 1] > moment;
}

std::size_t Watcher::disturbances() const {
  return run_.world().faults().strikes().size() + outside_changes_;
}

void Watcher::observe(const sim::StorageCall& call) {
  run_.check(kHandleIsNotShared, !call.overlaps, [&] {
    return fmt::format("{} calls {} {} on a handle that another task is using", call.caller.task,
                       call.name, call.path);
  });
  if (call.caller.task != call.caller.process) return;
  run_.check(kTrainerDoesNoPruneIo, call.caller.activity != "prune",
             [&] { return fmt::format("prune() calls {} {}", call.name, call.path); });
}

void Watcher::observe(const sim::Change& change) {
  if (run_.failed()) return;
  sim::Scheduler& scheduler = run_.world().scheduler();
  if (on_change_) on_change_(change);
  if (change.caller.process == kOtherJob || change.caller.process.starts_with("rank")) {
    last_change_[change.caller.process == kOtherJob ? 1 : 0] = history_.tick();
  }
  if (change.kind == sim::ChangeKind::drop && change.path == history_.eval_path()) {
    for (auto& [process, manager] : managers_) {
      manager.misses_dropped_lines |= process != change.caller.process;
    }
  }
  const Difference difference = history_.observe(change);
  // What is still being staged, or is already trash, cannot change a verdict on a commit.
  if (!difference.empty() || change.path.find("/.derail-") == std::string_view::npos) {
    scheduler.touch(sim::Shared::oracle, 0,
                    difference.empty() ? sim::Access::read : sim::Access::write);
  }
  const bool by_task = !change.caller.task.empty() && change.kind != sim::ChangeKind::rot;
  const auto is_deleted = [&](const Commit& commit) {
    return by_task && !has_step(history_.current().commits, commit.step);
  };
  for (const Commit& commit : difference.vanished) {
    if (!is_deleted(commit)) continue;
    scheduler.record(sim::EventKind::milestone, fmt::format("deletes model.ckpt-{}", commit.step));
  }
  if (by_task && !history_.has_rot()) check_author(change, difference);
  durability_.observe(change, difference);
  if (difference.empty()) return;

  if (change.caller.process != kLeader || !scheduler.in_task()) ++outside_changes_;
  if (difference.evals_changed && by_task && is_worker(change.caller.task)) {
    check_restated(manager_of(change.caller.process));
  }
  // A commit asks for a pass, also one that is made in the background.
  if (!difference.appeared.empty()) manager_of(change.caller.process).passes_unasked = -1;
  for (const Commit& commit : difference.vanished) {
    if (is_deleted(commit)) check_deletion(change, commit);
  }
}

void Watcher::check_author(const sim::Change& change, const Difference& difference) {
  const sim::Caller& caller = change.caller;
  const bool commits = !difference.appeared.empty();
  if (change.kind != sim::ChangeKind::remove && !commits && difference.vanished.empty()) return;
  run_.check(kOnlyRankZeroDeletes, caller.process == kLeader || !caller.process.starts_with("rank"),
             [&] {
               return fmt::format("{} {} {}", caller.process, commits ? "commits" : "deletes",
                                  change.path);
             });
  // A request that lands late was sent before any pin that holds now.
  if (!commits || !run_.world().scheduler().in_task()) return;
  const std::multiset<Step>& pins = manager_of(caller.process).pins;
  const Step step = difference.appeared.front().step;
  if (pins.empty()) return;
  run_.check(kPinnedIsKept, !pins.contains(step),
             [&] { return fmt::format("step {} was saved over while it was pinned", step); });
}

void Watcher::check_deletion(const sim::Change& change, const Commit& removed) {
  if (history_.has_rot()) return;
  Manager& manager = manager_of(change.caller.process);
  const bool lands_late = !run_.world().scheduler().in_task();
  if (!lands_late) manager.deleted.insert(removed.step);
  if (!manager.pins.empty()) {
    run_.check(kPinnedIsKept, !manager.pins.contains(removed.step), [&] {
      return fmt::format("step {} was deleted while it was pinned", removed.step);
    });
  }
  const Moment since =
      lands_late ? removed.appeared : manager.pass_began.value_or(removed.appeared);
  check_removal(run_, history_, policy_, removed, since, manager.misses_dropped_lines);
  run_.check(kTrainerDoesNoPruneIo, is_worker(change.caller.task), [&] {
    return fmt::format("{}, and not the prune worker, deleted step {}", change.caller.task,
                       removed.step);
  });
}

/// After a failed fsync a pass writes the results again, and must leave out the void ones.
void Watcher::check_restated(const Manager& manager) {
  // Over NFS, the pass's fsync may be what sends another task's line.
  if (!manager.pass_began || history_.has_rot() || run_.world().profile() == sim::Profile::nfs)
    return;
  const auto states = history_.states_since(*manager.pass_began);
  const History::State& first = states.front();
  const Oracle oracle{policy_, first.commits, *first.evals};
  const EvalFile& before = *states[states.size() - 2].evals;
  if (before.rewritten > *manager.pass_began) return;
  for (const EvalRecord& added : states.back().evals->records) {
    if (added.end <= before.text.size()) continue;
    const bool counts = std::ranges::any_of(before.records, [&](const EvalRecord& record) {
      return record.step == added.step && !oracle.surely_voids(record);
    });
    run_.check(kEvalResultsSurvive, counts, [&] {
      return fmt::format("a pass wrote a result of step {}, which has none that counts",
                         added.step);
    });
  }
}

void Watcher::begin_pass() {
  Manager& manager = own_manager();
  run_.check(kPassesCoalesce, !manager.pass_began,
             [] { return "a pass began while another was running"; });
  if (manager.calls_in_progress == 0) {
    run_.check(kPassesCoalesce, ++manager.passes_unasked <= kMostPassesUnasked, [&] {
      return fmt::format("{} passes began after the last request", manager.passes_unasked);
    });
  }
  manager.pass_began = history_.tick();
  manager.deleted.clear();
  run_.world().scheduler().set_activity("prune");
}

void Watcher::end_pass(const PruneReport& report) {
  Manager& manager = own_manager();
  const std::optional<Moment> began = std::exchange(manager.pass_began, std::nullopt);
  if (began && !history_.has_rot()) {
    for (const Step step : report.removed) {
      run_.check(kPruneReportIsTrue, !has_step(history_.commits_throughout(*began), step), [&] {
        return fmt::format("the pass reports step {} as removed, but it is still there", step);
      });
    }
    for (const Step step : manager.deleted) {
      const bool named = !report.ok() || std::ranges::count(report.removed, step) > 0;
      run_.check(kPruneReportIsTrue, named, [&] {
        return fmt::format("the pass deleted step {}, but does not report that", step);
      });
    }
  }
  run_.world().scheduler().set_activity({});
}

void Watcher::check_idle() {
  if (!leader_ || run_.world().scheduler().status(*leader_).exit != sim::Exit::running) return;
  const Manager& manager = manager_of(kLeader);
  run_.check(kTrainerDoesNoPruneIo, !manager.in_prune,
             [] { return "prune() waits for the worker's I/O"; });
  if (manager.calls_in_progress == 0 && !manager.pass_began) {
    check_settled(kSettlesWhenIdle, "the worker is idle");
  }
}

void Watcher::check_settled(const Invariant& invariant, std::string_view when) {
  const Manager& manager = manager_of(kLeader);
  const History::State& state = history_.current();
  const Oracle oracle{policy_, state.commits, *state.evals};
  if (!manager.request || history_.has_rot()) return;
  std::vector<Commit> unneeded = state.commits;
  std::erase_if(unneeded, [&](const Commit& commit) {
    const bool being_saved = std::ranges::any_of(managers_, [&](const auto& entry) {
      const auto& saving = entry.second.saving;
      return saving && saving->second == commit.step && !history_.commit_of(saving->first) &&
             (entry.first == kLeader || !entry.first.starts_with("rank"));
    });
    if (being_saved || manager.pins.contains(commit.step)) return true;
    const Answer kept = oracle.is_kept(commit);
    if (kept == Answer::either) {
      run_.excuse(oracle.is_recent(commit) == Answer::either ? Excuse::either_recent
                                                             : oracle.doubt_about(commit));
    }
    return kept != Answer::no;
  });
  if (!unneeded.empty() &&
      (run_.excuse(Excuse::unsettled_while_unsure, oracle.is_unsure() != Answer::no) ||
       run_.excuse(Excuse::unsettled_after_disturbance, manager.request != disturbances()))) {
    return;
  }
  run_.check(invariant, unneeded.empty(), [&] {
    return fmt::format("{} with {} left, of which retention does not keep {}", when,
                       steps_of(state.commits), steps_of(unneeded));
  });
}

}  // namespace derail::props
