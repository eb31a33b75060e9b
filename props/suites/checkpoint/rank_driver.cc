#include "props/suites/checkpoint/rank_driver.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cassert>

#include "model/checkpoint/parts.h"
#include "model/env/files.h"
#include "model/env/probe.h"
#include "props/suites/checkpoint/failures.h"
#include "props/suites/checkpoint/invariants.h"
#include "props/suites/checkpoint/lookups.h"

namespace derail::props::checkpoint {
namespace {

/// More than a job's ops can make, so that no two saves of a run have one id.
constexpr SaveNumber kCallsPerJob = 10 * kMaxOps;
/// A file is written as a short head, a body and a short tail, as one with a header is.
constexpr std::size_t kMostHeadBytes = 100;

std::string file_of(int rank, std::int64_t index) {
  return index == 0 ? fmt::format("rank-{}", rank) : fmt::format("rank-{}.{}", rank, index);
}

/// No stretch of it comes twice, so that pieces in the wrong order show.
std::string payload_of(SaveNumber save, std::string_view file, std::int64_t size) {
  std::string bytes = fmt::format("{}/{};", save, file);
  while (std::ssize(bytes) < size) bytes += fmt::format("{:.<250}", bytes.size());
  bytes.resize(size);
  return bytes;
}

void write_files(CheckpointWriter& writer, const Workload& workload, SaveNumber save, int rank) {
  for (std::int64_t index = 0; index < workload.files_per_rank; ++index) {
    const std::string file = file_of(rank, index);
    const std::string payload = payload_of(save, file, workload.file_bytes);
    writer.stream_file(file, [bytes = std::string_view(payload)](const auto& append) {
      const std::size_t head = std::min(bytes.size() / 3, kMostHeadBytes);
      append(bytes.substr(0, head));
      append(bytes.substr(head, bytes.size() - 2 * head));
      append(bytes.substr(bytes.size() - head));
    });
  }
}

/// The first and the last rank each hold one maximum, so that a restore checks the merge.
DataloaderState dataloader_of(SaveNumber save, int rank, int world_size) {
  return {{std::string(kSaveKey), save}, {"up", rank}, {"down", world_size - 1 - rank}};
}

/// A save moves another tool's directory aside, but not a file or a symlink.
bool is_in_the_way(const Workload& workload, Step step) {
  return std::ranges::any_of(workload.others, [&](const ForeignEntry& other) {
    return step_in_name(other.name) == step &&
           (other.kind == ForeignEntryKind::file || other.kind == ForeignEntryKind::symlink);
  });
}

/// Tells the watcher of a pin for as long as it lives.
class Pinned {
 public:
  Pinned(Watcher& watcher, Step step) : watcher_(watcher), step_(step) { watcher.pinned(step); }
  Pinned(const Pinned&) = delete;
  ~Pinned() { watcher_.unpinned(step_); }

 private:
  Watcher& watcher_;
  Step step_;
};

}  // namespace

RankDriver::RankDriver(SharedState& shared, const Env& env, int job, int machine)
    : shared_(shared), env_(env), job_(job), machine_(machine), rank_(env.peers.rank()) {
  ManagerOptions options = shared.watcher.options();
  options.block_bytes = shared.workload.block_bytes;
  ManagerParts parts;
  shared.run.plant(parts);
  manager_.emplace(env, std::move(options), std::move(parts));
}

RankDriver::~RankDriver() {
  while (!pins_.empty()) unpin(pins_.begin()->first);
  Watcher::Call call(shared_.watcher, "close");
  manager_.reset();
  if (!closed_) call.closed();
}

void RankDriver::resume() { restore({Verb::restore}, /*at_start=*/true); }

void RankDriver::perform(const Op& op) {
  if (op.verb == Verb::save || op.verb == Verb::save_async) return save(op);
  // Asked for by its step, a symlink may be followed to a checkpoint that the history lacks.
  if (op.verb != Verb::eval && op.step && is_in_the_way(shared_.workload, *op.step)) return;
  if (op.verb == Verb::restore || op.verb == Verb::restore_by_path) {
    return restore(op, /*at_start=*/false);
  }
  if (op.verb == Verb::wait_for_save || op.verb == Verb::close) return finish_pending(op);
  if (rank_ != 0 && op.verb != Verb::prune) return;
  switch (op.verb) {
    case Verb::eval:
      return evaluate(op);
    case Verb::pin:
      return pin(*op.step);
    case Verb::unpin:
      if (pins_.contains(*op.step)) note(fmt::format("unpins step {}", *op.step));
      return unpin(*op.step);
    case Verb::prune: {
      note("calls prune()");
      Watcher::Call call(shared_.watcher, "prune");
      manager_->prune();
      return call.requested_prune();
    }
    case Verb::wait_for_prune: {
      const Watcher::Call call(shared_.watcher, "wait_for_prune");
      manager_->wait_for_prune();
      return;
    }
    case Verb::wait:
      return env_.tasks.sleep(std::chrono::seconds(1));
    case Verb::latest:
    case Verb::best:
      return look_up(op);
    case Verb::dataloader_state:
      return read_dataloader_state();
    default:
      assert(false && "the job carries out the ops that end it");
  }
}

void RankDriver::note(const std::string& text) {
  if (rank_ == 0) shared_.run.world().note(text);
}

bool RankDriver::attempt(const std::string& name, const std::function<void()>& call,
                         const std::function<bool()>& has_cause) {
  const std::size_t strikes = shared_.run.world().faults().strikes().size();
  // A collective call also reports what became of the save before it, and other ranks may have
  // begun it as soon as they left the last one.
  std::size_t first_strike = env_.peers.world_size() > 1 ? strikes_when_together_ : strikes;
  if (pending_) first_strike = std::min(first_strike, pending_->strikes);
  std::optional<std::string> error;
  try {
    call();
  } catch (const PeerError&) {
    throw;
  } catch (const Error& thrown) {
    error = thrown.what();
  }
  if (rank_ != 0) return !error;
  if (error) note(fmt::format("{} fails: {}", name, *error));
  const bool excused = error && ((pending_ && may_fail(*pending_)) || (has_cause && has_cause()) ||
                                 faults_excuse_failure(shared_.run, first_strike));
  shared_.run.check(kFailsOnlyForCause, !error || excused,
                    [&] { return fmt::format("expected {} to succeed", name); });
  return !error;
}

/// One that was pruned or replaced meanwhile is gone, and no reason to fall back or to raise alarm.
void RankDriver::check_damage(const std::string& name, bool may_meet_foreign,
                              const std::function<void()>& call) {
  try {
    call();
  } catch (const CheckpointDamaged& error) {
    const bool is_real = may_meet_foreign || shared_.watcher.history().has_rot();
    shared_.run.check(kRestoreIsExact, is_real, [&] {
      return fmt::format("no bit has flipped, but {} finds damage: {}", name, error.what());
    });
    throw;
  }
}

bool RankDriver::may_fail(const PendingSave& save) const {
  return save.may_be_refused ||
         shared_.run.excuse(Excuse::failed_beside_other_job,
                            shared_.watcher.other_job_acted_since(save.began));
}

void RankDriver::share_outcome(const std::string& name, const std::string& outcome) {
  strikes_when_together_ = shared_.run.world().faults().strikes().size();
  const auto [first, is_first] = shared_.outcomes.try_emplace({job_, ++collective_calls_}, outcome);
  if (is_first) return;
  shared_.run.check(kRanksShareOutcome, first->second == outcome, [&] {
    return fmt::format("{} {} on rank {}, but {} on another", name, outcome, rank_, first->second);
  });
}

void RankDriver::acknowledge_pending() {
  if (!pending_) return;
  note(fmt::format("the background save of step {} is done", pending_->step));
  shared_.watcher.save_returned(pending_->save, pending_->step);
}

void RankDriver::save(const Op& op) {
  const Step step = *op.step;
  const SaveNumber id = job_ * kCallsPerJob + collective_calls_;
  const bool in_background = op.verb == Verb::save_async;
  const std::string name = fmt::format("{}({})", in_background ? "save_async" : "save", step);
  const std::string activity = fmt::format("save {}", step);
  Watcher::Call call(shared_.watcher, activity);
  const Workload& workload = shared_.workload;
  shared_.watcher.save_begins(id, job_, step, env_.peers.world_size() * workload.files_per_rank);
  const PendingSave begun{id, step, shared_.watcher.history().tick(),
                          shared_.run.world().faults().strikes().size(),
                          pins_.contains(step) || is_in_the_way(shared_.workload, step)};
  const auto write = [&scheduler = shared_.run.world().scheduler(), activity, &workload, id,
                      rank = rank_](auto& writer) {
    if (scheduler.caller().activity.empty()) scheduler.set_activity(activity);
    write_files(writer, workload, id, rank);
  };
  const DataloaderState dataloader = dataloader_of(id, rank_, env_.peers.world_size());
  note(name + " begins");
  const bool saved = attempt(
      name,
      [&] {
        if (in_background) return manager_->save_async(step, write, dataloader);
        manager_->save(step, write, dataloader);
      },
      [&] { return shared_.watcher.history().has_rot() || may_fail(begun); });
  share_outcome(name, saved ? "returns" : "fails");
  if (saved) acknowledge_pending();
  pending_.reset();
  if (!saved) return;
  note(name + " returns");
  if (in_background) {
    pending_ = begun;
  } else {
    shared_.watcher.save_returned(id, step);
    call.requested_prune();
  }
}

void RankDriver::finish_pending(const Op& op) {
  const bool closes = op.verb == Verb::close;
  const std::string name = closes ? "close()" : "wait_for_save()";
  Watcher::Call call(shared_.watcher, closes ? "close" : "wait_for_save");
  closed_ |= closes;
  const bool done = attempt(
      name,
      [&] {
        if (!closes) return void(manager_->wait_for_save());
        manager_->close();
      },
      [&] { return shared_.watcher.history().has_rot(); });
  share_outcome(name, done ? "returns" : "fails");
  if (done) acknowledge_pending();
  if (done && pending_ && closes) call.requested_prune();
  pending_.reset();
  if (closes) call.closed();
}

SaveNumber RankDriver::check_dataloader_state(const CheckpointInfo& info,
                                              const DataloaderState& dataloader) {
  const auto found = dataloader.find(std::string(kSaveKey));
  const SaveNumber id = found == dataloader.end() ? -1 : found->second;
  const int last = std::max(info.world_size - 1, 0);
  const DataloaderState merged{{std::string(kSaveKey), id}, {"up", last}, {"down", last}};
  shared_.run.check(kRestoreIsExact, dataloader == merged, [&] {
    return fmt::format("the dataloader state of step {} is {}, but {} was saved", info.step,
                       dataloader, merged);
  });
  return id;
}

SaveNumber RankDriver::read_and_check(CheckpointReader& reader) {
  const CheckpointInfo& info = reader.info();
  const SaveNumber id = check_dataloader_state(info, reader.dataloader_state());
  const int last = std::max(info.world_size - 1, 0);
  // The next rank's files, which were written on another machine, and those that no rank now owns.
  for (int rank = rank_; rank <= last; rank += env_.peers.world_size()) {
    for (std::int64_t index = 0; index < shared_.workload.files_per_rank; ++index) {
      const std::string file = file_of((rank + 1) % (last + 1), index);
      const std::int64_t size = shared_.workload.file_bytes;
      const bool exact = reader.read_file(file, size) == payload_of(id, file, size);
      shared_.run.check(kRestoreIsExact, exact, [&] {
        return fmt::format("{} of step {} is not what was saved", file, info.step);
      });
    }
  }
  return id;
}

void RankDriver::restore(const Op& op, bool at_start) {
  const std::optional<Step> step = op.step;
  const bool by_path = op.verb == Verb::restore_by_path;
  RestoreOptions options{.step = step};
  if (by_path) {
    options = {.path = join_path(shared_.workload.model_dir, fmt::format("model.ckpt-{}", *step))};
  }
  const std::string name =
      fmt::format("restore({})", step && !by_path ? std::to_string(*step) : options.path);
  const Watcher::Call call(shared_.watcher, "restore");
  const Lookup lookup(shared_.run, shared_.watcher, machine_);
  std::optional<CheckpointInfo> info;
  SaveNumber id = -1;
  bool has_found = false;
  const auto read = [&](CheckpointReader& reader) {
    has_found = true;
    std::optional<Pinned> pinned;
    const Step chosen = reader.info().step;
    // Of one that was as good as gone, the pin may not hold. The restore then says so.
    if (rank_ == 0 && !by_path &&
        !shared_.run.excuse(Excuse::restore_after_notice,
                            shared_.watcher.history().has_notice(chosen))) {
      pinned.emplace(shared_.watcher, chosen);
    }
    check_damage(name, false, [&] { id = read_and_check(reader); });
  };
  const bool may_meet_foreign = shared_.watcher.history().passes_over(step);
  const bool restored = attempt(
      name,
      [&] {
        check_damage(name, may_meet_foreign, [&] { info = manager_->restore(read, options); });
      },
      [&] {
        const History& history = shared_.watcher.history();
        // A step that is saved again is never missing, though the save that is being read may go.
        if (step && !has_found && !history.has_rot() && lookup.always_had(*step)) return false;
        // Only a reader elsewhere can have the latest taken from under it.
        return !lookup.stayed(step) && (step || history.has_rot() || lookup.saw_changes());
      });
  share_outcome(name, !restored ? "fails"
                      : info    ? fmt::format("gives save {} of step {}", id, info->step)
                                : "gives nothing");
  if (restored) acknowledge_pending();
  pending_.reset();
  if (!restored) return;
  const std::string got = info ? fmt::format("step {}", info->step) : "nothing";
  if (!at_start) note(fmt::format("{} gives {}", name, got));
  if (at_start && job_ > 1) note(fmt::format("restarts, and restores {}", got));
  // Other ranks may begin the call after rank 0 has chosen, and share_outcome holds them to it.
  if (rank_ != 0) {
    if (info && !lookup.saw(info->step)) probe<"corner: a rank joins a restore after a prune">();
    return;
  }
  if (info) {
    const History& history = shared_.watcher.history();
    const bool right =
        info->step == step.value_or(info->step) &&
        (history.commit_of(id) ? history.save_named(save_name_of(*info)) == id : history.has_rot());
    if (!lookup.check_whole(name, info->step)) return;
    shared_.run.check(kRestoreIsExact, right, [&] {
      return fmt::format("{} gives another save's files as {}", name, got);
    });
    if (step) lookup.check_of_step(name, *info);
  }
  if (!info) lookup.check_nothing_to_restore();
  if (!step) lookup.check_latest(name, info);
}

void RankDriver::look_up(const Op& op) {
  const bool best = op.verb == Verb::best;
  const std::string name = best ? "best_checkpoint()" : "latest_checkpoint()";
  const Watcher::Call call(shared_.watcher, best ? "best" : "latest");
  const Lookup lookup(shared_.run, shared_.watcher, machine_);
  std::optional<CheckpointInfo> info;
  const bool answered = attempt(
      name, [&] { info = best ? manager_->best_checkpoint() : manager_->latest_checkpoint(); },
      [&] { return shared_.watcher.history().has_rot() || (best && lookup.saw_no_metric()); });
  if (!answered) return;
  const std::optional<Step> step = info ? std::optional(info->step) : std::nullopt;
  note(fmt::format("{} gives {}", name, step ? fmt::format("step {}", *step) : "nothing"));
  if (best) {
    lookup.check_best(info);
  } else {
    lookup.check_latest(name, info);
  }
}

void RankDriver::read_dataloader_state() {
  const Watcher::Call call(shared_.watcher, "latest");
  const Lookup lookup(shared_.run, shared_.watcher, machine_);
  const History& history = shared_.watcher.history();
  std::optional<CheckpointInfo> info;
  DataloaderState dataloader;
  const bool answered = attempt(
      "restore_dataloader_state()",
      [&] {
        info = manager_->latest_checkpoint();
        lookup.check_latest("latest_checkpoint()", info);
        if (!info) return;
        check_damage("restore_dataloader_state()", false,
                     [&] { dataloader = manager_->restore_dataloader_state(*info); });
      },
      [&] { return history.has_rot() || (info && !lookup.stayed(info->step)); });
  if (!answered || !info) return;
  const Commit* commit = history.commit_of(check_dataloader_state(*info, dataloader));
  shared_.run.check(kRestoreIsExact, commit ? commit->step == info->step : history.has_rot(), [&] {
    return fmt::format("the dataloader state of step {} is that of another step", info->step);
  });
}

void RankDriver::pin(Step step) {
  const std::string name = fmt::format("pin({})", step);
  const Watcher::Call call(shared_.watcher, fmt::format("pin {}", step));
  if (pending_ && pending_->step == step) pending_->may_be_refused = true;
  const Moment began = shared_.watcher.history().tick();
  std::unique_ptr<Pin> pin;
  const auto has_rot = [&] { return shared_.watcher.history().has_rot(); };
  if (!attempt(name, [&] { pin = manager_->pin(step); }, has_rot)) return;
  note(fmt::format("{} {}", name, pin ? "holds" : "says that it is gone"));
  if (!pin) return;
  pins_.emplace(step, std::move(pin));
  shared_.watcher.pinned(step);
  if (has_rot()) return;
  const bool there =
      std::ranges::count(shared_.watcher.history().current().commits, step, &Commit::step) > 0;
  // Pins hold within one manager.
  if (shared_.run.excuse(Excuse::pin_beside_other_job,
                         !there && shared_.watcher.other_job_acted_since(began))) {
    return;
  }
  shared_.run.check(kPinnedIsKept, there,
                    [&] { return fmt::format("{} holds, but the checkpoint is gone", name); });
}

void RankDriver::unpin(Step step) {
  const auto found = pins_.find(step);
  if (found == pins_.end()) return;
  const Watcher::Call call(shared_.watcher, fmt::format("unpin {}", step));
  shared_.watcher.unpinned(step);
  pins_.erase(found);
}

void RankDriver::evaluate(const Op& op) {
  Watcher::Call call(shared_.watcher, fmt::format("eval {}", *op.step));
  const std::string name = to_string({op.verb, op.step, Actor::trainer, op.metrics});
  note(name);
  const Moment began = shared_.watcher.history().tick();
  if (attempt(name, [&] { manager_->append_eval_result(*op.step, op.metrics); })) {
    shared_.watcher.result_returned(*op.step, op.metrics, began);
    call.requested_prune();
  }
}

}  // namespace derail::props::checkpoint
