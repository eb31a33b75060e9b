#include "props/suites/train/suite.h"

#include "props/suites/checkpoint/invariants.h"
#include "props/suites/train/invariants.h"
#include "props/suites/train/rank.h"
#include "props/suites/train/training_loop.h"
#include "sim/tensor/ranks.h"

namespace derail::props {
namespace train {
namespace {

/// After this many jobs have failed of themselves, the faults stop.
constexpr int kMostFailedJobs = 4;
/// Longer than caches live and than requests are late.
constexpr std::chrono::minutes kQuietTime(2);

Shape shape_after(const Stop& stop, const Shape& shape) {
  return {stop.world.value_or(shape.world), stop.stage.value_or(shape.stage),
          stop.gas.value_or(shape.gas)};
}

/// The gas of the latest save with an open window, to which a user would go back.
std::int64_t gas_of_open_window(Baselines& baselines, std::int64_t refused) {
  std::int64_t gas = refused;
  for (const auto& [id, save] : baselines.saves()) {
    if (save.has_open_window && save.shape.gas != refused) gas = save.shape.gas;
  }
  return gas;
}

/// Restarts the ranks, as a cluster's scheduler would, until they reach the last step.
void train_with_restarts(const Workload& workload, Run& run, Baselines& baselines) {
  sim::World& world = run.world();
  Watcher watcher(run, "run", workload.retention());
  Shape shape = workload.first_shape();
  std::span<const Stop> stops = workload.stops;
  int failures = 0;
  for (int number = 1;; ++number) {
    Job job{
        run, workload, watcher, baselines, number, shape, stops.empty() ? nullptr : &stops.front()};
    sim::start_tensor_ranks(world, shape.world, [&](const Env& env, Collectives& collectives) {
      run_rank(job, env, collectives);
    });
    const sim::Ending ending = run.run_processes();
    if (run.failed()) return;
    if (job.stopped) {
      shape = shape_after(stops.front(), shape);
      stops = stops.subspan(1);
      continue;
    }
    if (job.refused_gas) {
      shape.gas = gas_of_open_window(baselines, shape.gas);
      // An older save may have an open window under yet another gas.
      if (run.excuse(Excuse::gas_refused_every_time, ++failures > 2 * kMostFailedJobs)) return;
      continue;
    }
    const bool faults_are_over = failures >= kMostFailedJobs || world.faults().strikes().empty();
    // If bit rot has damaged every checkpoint, an error is all that a restore can give.
    if (faults_are_over && !(watcher.history().has_rot() && !ending.all_returned())) {
      run.check(kTrainingEnds, ending.all_returned(), [&] { return ending.problems(); });
    }
    if (faults_are_over || ending.all_returned()) return;
    if (++failures >= kMostFailedJobs) {
      world.faults().stop();
      world.scheduler().sleep(kQuietTime);
    }
  }
}

/// It comes last, when faults have stopped, so that none can strike it.
void train_uninterrupted(const Workload& workload, Run& run, Baselines& baselines) {
  run.world().faults().stop();
  const Shape shape = workload.first_shape();
  sim::start_tensor_ranks(run.world(), shape.world, [&](const Env& env, Collectives& collectives) {
    TrainingLoop loop(run, workload, shape, env, collectives);
    const JobHistory history{to_string(shape)};
    for (Step step = 1; step <= workload.micro_steps; ++step)
      loop.advance(step, history, baselines);
  });
  const sim::Ending ending = run.run_processes();
  run.check(kTrainingEnds, ending.all_returned(), [&] { return ending.problems(); });
}

class TrainSuite final : public Suite {
 public:
  std::string_view name() const override { return "train"; }

  std::vector<Invariant> invariants() const override {
    std::vector<Invariant> all{kResumeIsBitExact,      kSaveChangesNothing, kReshardIsExact,
                               kChangedGasIsRefused,   kNeverHalfLoaded,    kTrainingEnds,
                               kRestoreIsExact,        kLookupsAreRight,    kFailsOnlyForCause,
                               kFineTuningStartsAfresh};
    for (const Invariant& invariant : watcher_invariants()) all.push_back(invariant);
    return all;
  }

  bool tests_engine() const override { return true; }
  bool can_catch(const Bug& bug) const override {
    return bug.plant_in_engine || bug.plant_in_manager;
  }

  std::optional<FaultTargets> fault_targets() const override {
    return FaultTargets{
        .tasks = {"rank N", "pruner", "pruner helper", "saver"},
        .activities = {"micro-step N", "save N", "restore", "eval N", "pin N", "prune", "close"}};
  }

  Scenario generate(Draw& draw, const SearchSpace& space) const override {
    const sim::Profile storage = space.storage.value_or(
        draw.one_of({sim::Profile::posix, sim::Profile::nfs, sim::Profile::object}));
    const Workload workload = draw_workload(draw, space);
    return {"train", to_json(workload), storage, draw_faults(draw, workload, storage)};
  }

  std::vector<Json> simpler(const Json& json) const override {
    const Workload workload = read_workload({json, "workload"});
    const Json written = to_json(workload);
    std::vector<Json> results;
    for (const Workload& candidate : simpler_workloads(workload)) {
      if (Json text = to_json(candidate); text != written) results.push_back(std::move(text));
    }
    return results;
  }

  void run(const JsonView& view, Run& run) const override {
    const Workload workload = read_workload(view);
    Baselines baselines(run);
    train_with_restarts(workload, run, baselines);
    if (!run.failed()) train_uninterrupted(workload, run, baselines);
  }
};

}  // namespace
}  // namespace train

const Suite& train_suite() {
  static const train::TrainSuite suite;
  return suite;
}

}  // namespace derail::props
