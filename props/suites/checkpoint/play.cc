#include "props/suites/checkpoint/play.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "props/suites/checkpoint/evaluator.h"
#include "props/suites/checkpoint/member.h"
#include "props/suites/checkpoint/others.h"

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
        others_(run, workload, watcher_.history()),
        stage_{run, workload, watcher_,
               std::ranges::count(workload.ops, Actor::other_job, &Op::actor) > 0} {
    watcher_.on_change([this](const sim::Change& change) {
      if (change.kind >= sim::ChangeKind::write && change.kind <= sim::ChangeKind::rename &&
          change.path.find("/.derail-") == std::string_view::npos) {
        others_.check_untouched();
      }
    });
  }

  void run_ops() {
    for (int fruitless = 0; next_op_ < workload_.ops.size() && !run_.failed();) {
      const std::size_t first = next_op_;
      run_job(workload_.ranks,
              [this, first](Member& member, bool leads) { work(member, leads, first); });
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
    const bool saves = !world_.faults().strikes().empty() || !others_.find_leftover().empty();
    Step last_step = 0;
    for (const Op& op : workload_.ops) last_step = std::max(last_step, op.step.value_or(0));
    for (const Other& other : workload_.others) {
      const Step step = step_in_name(other.name).value_or(0);
      if (step < std::numeric_limits<Step>::max()) last_step = std::max(last_step, step);
    }
    stage_.has_other_job = false;
    run_job(1, [&](Member& member, bool /*leads*/) {
      member.perform(saves ? Op{Verb::save, last_step + 1} : Op{Verb::prune});
      member.perform({Verb::close});
    });
    others_.check_untouched();
    const History::State& state = watcher_.history().current();
    const Oracle oracle{workload_.retention, state.commits, *state.evals};
    if (!watcher_.history().has_rot() && oracle.is_unsure() == Answer::no) {
      others_.check_no_leftovers();
    }
  }

 private:
  struct Neighbour {
    std::deque<Op> ops;
    bool running = false;
  };

  void run_job(int ranks, const std::function<void(Member&, bool leads)>& body) {
    world_.start_ranks(ranks, [this, &body, job = ++jobs_](const Env& env) {
      Member member(stage_, env, job);
      member.resume();
      body(member, env.peers.rank() == 0);
    });
    run_.run_processes();
    neighbours_.clear();
    stage_.outcomes.clear();
  }

  void work(Member& member, bool leads, std::size_t first) {
    for (std::size_t index = first; index < workload_.ops.size(); ++index) {
      const Op& op = workload_.ops[index];
      if (leads) {
        world_.scheduler().throw_if_killed();
        next_op_ = index + 1;
      }
      if (op.ends_job()) return end_job(member, leads, op);
      if (op.actor == Actor::trainer) {
        member.perform(op);
      } else if (leads) {
        hand_over(op);
      }
    }
    member.perform({Verb::close});
  }

  void end_job(Member& member, bool leads, const Op& op) {
    if (op.verb == Verb::close) {
      if (leads) world_.note("calls close()");
      member.perform(op);
      return member.perform(op);
    }
    if (op.verb == Verb::throw_error) {
      if (leads) world_.note("training throws");
      throw Error("training failed");
    }
    if (!leads) return member.wait_to_be_killed();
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
    Neighbour& neighbour = neighbours_[op.actor];
    neighbour.ops.push_back(op);
    if (std::exchange(neighbour.running, true)) return;
    world_.start_process(std::string(name_of(op.actor)),
                         kFirstOtherMachine + static_cast<int>(op.actor),
                         [this, &neighbour](const Env& env) { serve(neighbour, env); });
  }

  void serve(Neighbour& neighbour, const Env& env) {
    // More ops may come while a manager closes.
    while (!neighbour.ops.empty()) {
      std::optional<Member> member;
      if (neighbour.ops.front().actor != Actor::evaluator) member.emplace(stage_, env, ++jobs_);
      for (; !neighbour.ops.empty(); neighbour.ops.pop_front()) {
        const Op& op = neighbour.ops.front();
        if (member) {
          member->perform(op);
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
  Others others_;
  Stage stage_;
  /// An op that a crash interrupts is not made again.
  std::size_t next_op_ = 0;
  int jobs_ = 0;
  std::map<Actor, Neighbour> neighbours_;
};

}  // namespace

void play(const Workload& workload, Run& run) {
  Play whole(workload, run);
  whole.run_ops();
  whole.recover();
}

}  // namespace derail::props::checkpoint
