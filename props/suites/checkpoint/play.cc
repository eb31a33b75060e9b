#include "props/suites/checkpoint/play.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "props/suites/checkpoint/evaluator.h"
#include "props/suites/checkpoint/foreign_entries.h"
#include "props/suites/checkpoint/rank_driver.h"

namespace derail::props::checkpoint {
namespace {

/// After this many jobs in a row have died before their first op, the faults stop.
constexpr int kMostFruitlessJobs = 4;
/// Longer than caches live and than requests are late.
constexpr std::chrono::minutes kQuietTime(2);
/// Beyond those of any ranks.
constexpr int kFirstOtherMachine = 100;

class Play {
 public:
  Play(const Workload& workload, Run& run)
      : run_(run),
        world_(run.world()),
        workload_(workload),
        watcher_(run, workload.model_dir, workload.retention),
        foreign_entries_(run, workload, watcher_.history()),
        shared_{run, workload, watcher_} {
    watcher_.on_change([this](const sim::Change& change) {
      if (change.kind >= sim::ChangeKind::write && change.kind <= sim::ChangeKind::rename &&
          change.path.find("/.derail-") == std::string_view::npos) {
        foreign_entries_.check_untouched();
      }
    });
  }

  void run_ops() {
    for (int fruitless = 0; next_op_ < workload_.ops.size() && !run_.failed();) {
      const std::size_t first = next_op_;
      run_job(workload_.ranks,
              [this, first](RankDriver& driver, bool leads) { work(driver, leads, first); });
      fruitless = next_op_ == first ? fruitless + 1 : 0;
      if (fruitless == kMostFruitlessJobs) world_.faults().stop();
      if (fruitless > kMostFruitlessJobs) return;
    }
  }

  void recover() {
    if (run_.failed()) return;
    world_.faults().stop();
    world_.scheduler().sleep(kQuietTime);
    // Another writer's leftovers may stay until a later save has committed.
    const bool saves =
        !world_.faults().strikes().empty() || !foreign_entries_.find_leftover().empty();
    Step last_step = 0;
    for (const Op& op : workload_.ops) last_step = std::max(last_step, op.step.value_or(0));
    for (const ForeignEntry& other : workload_.others) {
      const Step step = step_in_name(other.name).value_or(0);
      if (step < std::numeric_limits<Step>::max()) last_step = std::max(last_step, step);
    }
    run_job(1, [&](RankDriver& driver, bool /*leads*/) {
      driver.perform(saves ? Op{Verb::save, last_step + 1} : Op{Verb::prune});
      driver.perform({Verb::close});
    });
    foreign_entries_.check_untouched();
    const History::State& state = watcher_.history().current();
    const Oracle oracle{workload_.retention, state.commits, *state.evals};
    if (!watcher_.history().has_rot() && oracle.is_unsure() == Answer::no) {
      foreign_entries_.check_no_leftovers();
    }
  }

 private:
  struct Neighbour {
    std::deque<Op> ops;
    bool running = false;
  };

  void run_job(int ranks, const std::function<void(RankDriver&, bool leads)>& body) {
    world_.start_ranks(ranks, [this, &body, job = ++jobs_](const Env& env) {
      RankDriver driver(shared_, env, job, /*machine=*/env.peers.rank());
      driver.resume();
      body(driver, env.peers.rank() == 0);
    });
    run_.run_processes();
    neighbours_.clear();
    shared_.outcomes.clear();
  }

  void work(RankDriver& driver, bool leads, std::size_t first) {
    for (std::size_t index = first; index < workload_.ops.size(); ++index) {
      const Op& op = workload_.ops[index];
      if (leads) {
        world_.scheduler().throw_if_killed();
        world_.scheduler().touch(sim::Shared::progress, 0, sim::Access::add);
        next_op_ = index + 1;
      }
      if (op.ends_job()) return end_job(driver, leads, op);
      if (op.actor == Actor::trainer) {
        driver.perform(op);
      } else if (leads) {
        hand_over(op);
      }
    }
    driver.perform({Verb::close});
  }

  void end_job(RankDriver& driver, bool leads, const Op& op) {
    if (op.verb == Verb::close) {
      if (leads) world_.note("calls close()");
      driver.perform(op);
      return driver.perform(op);
    }
    if (op.verb == Verb::throw_error) {
      if (leads) world_.note("training throws");
      throw Error("training failed");
    }
    if (!leads) return driver.wait_to_be_killed();
    world_.yield();
    if (op.verb == Verb::kill) {
      world_.note("all ranks are killed");
      world_.kill_ranks();
    } else {
      world_.note("power loss");
      world_.scheduler().lose_power();
    }
    world_.scheduler().throw_if_killed();
  }

  void hand_over(const Op& op) {
    world_.scheduler().direct_from_here();
    Neighbour& neighbour = neighbours_[op.actor];
    neighbour.ops.push_back(op);
    if (std::exchange(neighbour.running, true)) return;
    const int machine = kFirstOtherMachine + static_cast<int>(op.actor);
    world_.start_process(std::string(name_of(op.actor)), machine,
                         [=, this, &neighbour](const Env& env) { serve(neighbour, env, machine); });
  }

  void serve(Neighbour& neighbour, const Env& env, int machine) {
    // More ops may come while a manager closes.
    while (!neighbour.ops.empty()) {
      std::optional<RankDriver> driver;
      if (neighbour.ops.front().actor != Actor::evaluator) {
        driver.emplace(shared_, env, ++jobs_, machine);
      }
      for (; !neighbour.ops.empty(); neighbour.ops.pop_front()) {
        const Op& op = neighbour.ops.front();
        if (driver) {
          driver->perform(op);
        } else {
          act_as_evaluator(world_, env, watcher_.history().eval_path(), op);
        }
      }
    }
    neighbour.running = false;
  }

  Run& run_;
  sim::World& world_;
  const Workload& workload_;
  Watcher watcher_;
  ForeignEntries foreign_entries_;
  SharedState shared_;
  /// An op that a crash interrupts is not made again.
  std::size_t next_op_ = 0;
  int jobs_ = 0;
  std::map<Actor, Neighbour> neighbours_;
};

}  // namespace

void play(const Workload& workload, Run& run) {
  run.world().scheduler().use_fibers();
  Play whole(workload, run);
  whole.run_ops();
  whole.recover();
}

}  // namespace derail::props::checkpoint
