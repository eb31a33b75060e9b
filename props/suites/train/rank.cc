#include "props/suites/train/rank.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/parts.h"
#include "model/checkpoint/tensor/engine_checkpoint.h"
#include "props/suites/checkpoint/failures.h"
#include "props/suites/checkpoint/invariants.h"
#include "props/suites/checkpoint/lookups.h"
#include "props/suites/train/invariants.h"
#include "props/suites/train/training_loop.h"
#include "props/suites/zero/story.h"

namespace derail::props::train {
namespace {

constexpr SaveNumber kSavesPerJob = 10'000;
constexpr std::chrono::seconds kSlowStep(1);
constexpr const char* kPositionKey = "batches";

class Rank {
 public:
  Rank(Job& job, const Env& env, Collectives& collectives)
      : job_(job),
        run_(job.run),
        workload_(job.workload),
        leads_(collectives.rank() == 0),
        loop_(run_, workload_, job.shape, env, collectives),
        history_{to_string(job.shape)} {
    ManagerOptions options = job.watcher.options();
    options.block_bytes = workload_.block_bytes;
    ManagerParts parts;
    run_.plant(parts);
    manager_.emplace(env, std::move(options), std::move(parts));
  }

  ~Rank() {
    Watcher::Call call(job_.watcher, "close");
    if (pin_) job_.watcher.unpinned(*workload_.pin);
    pin_.reset();
    manager_.reset();
    call.closed();
  }

  void train() {
    if (workload_.load_weights) when_new_ = fingerprint_of(loop_.engine());
    resume();
    stop_if_due();
    while (position_ < workload_.micro_steps) {
      const double loss = loop_.advance(++position_, history_, job_.baselines);
      if (std::ranges::binary_search(workload_.saves, position_)) {
        save();
        if (leads_) use_checkpoint(loss);
        // Micro-steps take no virtual time. After a slow one, the prune worker is idle.
        sim::Scheduler& scheduler = run_.world().scheduler();
        if (leads_ && scheduler.happens(sim::Question::slow_step, 3)) scheduler.sleep(kSlowStep);
      }
      stop_if_due();
    }
    if (last_save_) fine_tune();
    Watcher::Call call(job_.watcher, "close");
    if (attempt("close()", [&] { manager_->close(); })) acknowledge_pending();
    call.closed();
  }

 private:
  void note(const std::string& text) const {
    if (leads_) run_.world().note(text);
  }

  /// Returns false if `call` threw an operating error, with all ranks still there.
  bool attempt(const std::string& name, const std::function<void()>& call) {
    std::optional<std::string> error;
    try {
      call();
    } catch (const PeerError&) {
      throw;
    } catch (const Error& thrown) {
      error = thrown.what();
      note(fmt::format("{} fails: {}", name, *error));
    }
    run_.check(kFailsOnlyForCause, !error || checkpoint::faults_excuse_failure(run_, 0),
               [&] { return fmt::format("expected {} to succeed", name); });
    return !error;
  }

  std::optional<Restored> restore() {
    const Fingerprint before = fingerprint_of(loop_.engine());
    try {
      return restore_engine(*manager_, loop_.engine());
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      if (cause.find("gradient_accumulation_steps") != std::string_view::npos) check_refusal();
      note(fmt::format("restore fails: {}", cause));
      check_not_half_loaded(before);
      throw;
    }
  }

  void check_refusal() {
    job_.refused_gas = true;
    const bool had_cause = std::ranges::any_of(job_.baselines.saves(), [&](const auto& save) {
      return save.second.has_open_window && save.second.shape.gas != job_.shape.gas;
    });
    run_.check(kChangedGasIsRefused, had_cause,
               [] { return "it refused, but no save has an open window under another gas"; });
  }

  void check_not_half_loaded(const Fingerprint& before) {
    std::string changed;
    try {
      changed = differences(fingerprint_of(loop_.engine()), before);
    } catch (const UsageError&) {
      // It refuses calls, as it may.
    }
    run_.check(kNeverHalfLoaded, changed.empty(), [&] {
      return "the engine accepts calls, though the failed restore changed it: " + changed;
    });
  }

  void resume() {
    const Watcher::Call call(job_.watcher, "restore");
    const checkpoint::Lookup lookup(run_, job_.watcher);
    const std::optional<Restored> restored = restore();
    const std::optional<Step> step =
        restored ? std::optional(restored->checkpoint.step) : std::nullopt;
    note(fmt::format("{}, with {}{}",
                     step ? fmt::format("resumes from step {}", *step) : "starts afresh",
                     to_string(job_.shape),
                     job_.number == 1 ? "; " + describe_optimizer(workload_.config) : ""));
    if (leads_)
      lookup.check_latest("restore", restored ? std::optional(restored->checkpoint) : std::nullopt);
    if (!restored) return;

    DataloaderState dataloader = restored->dataloader;
    const auto saved = job_.baselines.saves().find(dataloader[std::string(kSaveKey)]);
    const bool known = saved != job_.baselines.saves().end() && dataloader[kPositionKey] == *step;
    if (!run_.check(kRestoreIsExact, known, [&] {
          return fmt::format("the dataloader state of step {} is not what was saved", *step);
        })) {
      throw sim::Killed();
    }
    position_ = *step;
    history_ = {saved->second.lineage, *step};
    if (saved->second.shape == job_.shape) {
      job_.baselines.visit(history_, *step, loop_.engine().rank(), fingerprint_of(loop_.engine()));
    } else {
      history_.lineage += fmt::format(" to step {}, then {}", *step, to_string(job_.shape));
      check_resharded(saved->second);
    }
  }

  void check_resharded(const SaveRecord& saved) {
    if (saved.shape.gas != job_.shape.gas) {
      run_.check(kChangedGasIsRefused, !saved.has_open_window, [&] {
        return fmt::format("a window that was open under gas {} was accepted", saved.shape.gas);
      });
    }
    const auto check = [&](const std::string& flaw) {
      run_.check(kReshardIsExact, flaw.empty(), [&] {
        return fmt::format("step {} was saved by {}; now {}", position_, to_string(saved.shape),
                           flaw);
      });
    };
    job_.restored.add(loop_.engine());
    if (job_.restored.is_whole())
      check(saved.unsharded.flaw_of(job_.restored, workload_.config.accumulation_dtype()));
    const std::string stale = loop_.find_stale_parameter();
    check(stale.empty() ? "" : fmt::format("forward would not see the restored {}", stale));
  }

  void save() {
    const Engine& engine = loop_.engine();
    const SaveNumber id = job_.number * kSavesPerJob + position_;
    const std::int64_t held = engine.progress().window.held;
    SaveRecord& record = job_.baselines.saves()
                             .try_emplace(id, history_.lineage, job_.shape, held > 0)
                             .first->second;
    if (std::ranges::any_of(workload_.stops, &Stop::reshapes)) record.unsharded.add(engine);

    Watcher::Call call(job_.watcher, fmt::format("save {}", position_));
    DataloaderState dataloader =
        job_.watcher.save_begins(id, job_.number, position_, job_.shape.world);
    // Only the merge over ranks gives the position.
    dataloader[kPositionKey] = position_ - (engine.world_size() - 1 - engine.rank());
    history_.has_saved = true;
    const std::string name =
        fmt::format("{}({})", workload_.async ? "save_async" : "save", position_);
    note(name + " begins");
    const bool returned = attempt(name, [&] {
      if (workload_.async) return save_engine_async(*manager_, engine, position_, dataloader);
      save_engine(*manager_, engine, position_, dataloader);
    });
    if (returned) acknowledge_pending();
    pending_.reset();
    last_save_.reset();
    if (!returned) return;
    if (workload_.load_weights) last_save_ = {position_, fingerprint_of(engine)};
    note(fmt::format("{} returns{}", name,
                     held > 0 ? fmt::format(", with {} of the window held", held) : ""));
    pending_ = {id, position_};
    if (workload_.async) return;
    acknowledge_pending();
    call.requested_prune();
  }

  void fine_tune() {
    const Watcher::Call call(job_.watcher, "restore");
    const Step step = last_save_->first;
    const std::string name = fmt::format("load_weights({})", step);
    const bool loaded =
        attempt(name, [&] { load_weights(*manager_, loop_.engine(), {.step = step}); });
    if (loaded) acknowledge_pending();
    pending_.reset();
    if (!loaded) return;
    note(name);
    Fingerprint expected = when_new_;
    for (const auto& [part, hash] : last_save_->second.hashes) {
      if (part.starts_with("weights") || part == "buffers") expected.hashes[part] = hash;
    }
    // Rank 0's buffers win.
    if (!leads_) expected.hashes.erase("buffers");
    std::string wrong = differences(fingerprint_of(loop_.engine()), expected);
    const std::string stale = loop_.find_stale_parameter();
    if (wrong.empty() && !stale.empty()) wrong = "what forward sees of " + stale;
    run_.check(kFineTuningStartsAfresh, wrong.empty(), [&] {
      return fmt::format("after {}, rank {} differs from a new engine with those weights in: {}",
                         name, loop_.engine().rank(), wrong);
    });
  }

  void acknowledge_pending() {
    if (pending_) job_.watcher.save_returned(pending_->first, pending_->second);
    pending_.reset();
  }

  void use_checkpoint(double loss) {
    // A pin would make a save in flight fail, if that replaced the same step.
    if (workload_.pin == position_ && !workload_.async) {
      const Watcher::Call call(job_.watcher, fmt::format("pin {}", position_));
      attempt("pin", [&] { pin_ = manager_->pin(position_); });
      if (pin_) job_.watcher.pinned(position_);
    }
    if (!workload_.keep_best) return;
    Watcher::Call call(job_.watcher, fmt::format("eval {}", position_));
    const std::string name = fmt::format("eval {} loss={:.3g}", position_, loss);
    note(name);
    const Metrics metrics{{"loss", loss}};
    const Moment began = job_.watcher.history().tick();
    if (!attempt(name, [&] { manager_->append_eval_result(position_, metrics); })) return;
    job_.watcher.result_returned(position_, metrics, began);
    call.requested_prune();
  }

  void stop_if_due() {
    if (!leads_ || job_.stop == nullptr || position_ < job_.stop->after) return;
    sim::World& world = run_.world();
    world.scheduler().set_activity({});
    world.yield();
    const auto tell = [&](std::string_view what) {
      note(fmt::format("{} after micro-step {}", what, position_));
      job_.stopped = true;
    };
    switch (job_.stop->by) {
      case StopKind::throw_error:
        tell("training throws");
        throw Error("training failed");
      case StopKind::kill:
        tell("all ranks are killed");
        world.kill_ranks();
        break;
      case StopKind::power_loss:
        tell("power loss");
        world.scheduler().lose_power();
    }
    throw sim::Killed();
  }

  Job& job_;
  Run& run_;
  const Workload& workload_;
  bool leads_;
  TrainingLoop loop_;
  JobHistory history_;
  Step position_ = 0;
  std::optional<CheckpointManager> manager_;
  std::unique_ptr<Pin> pin_;
  /// A save that has not been acknowledged yet.
  std::optional<std::pair<SaveNumber, Step>> pending_;
  /// Only in a workload that loads weights.
  Fingerprint when_new_;
  std::optional<std::pair<Step, Fingerprint>> last_save_;
};

}  // namespace

void run_rank(Job& job, const Env& env, Collectives& collectives) {
  Rank(job, env, collectives).train();
}

}  // namespace derail::props::train
