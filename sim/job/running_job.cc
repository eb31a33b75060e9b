// The scheduler of one job: which gate opens next, and when the job has ended or hangs.

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "model/env/error.h"
#include "model/text/words.h"
#include "sim/job/collectives.h"
#include "sim/job/job.h"
#include "sim/job/job_faults.h"
#include "sim/job/job_recorder.h"
#include "sim/job/nfs_clients.h"
#include "sim/job/pending.h"
#include "sim/job/ranks.h"
#include "sim/job/room.h"
#include "sim/job/timeouts.h"
#include "sim/job/turns.h"

namespace derail::sim::job {
namespace {

using namespace std::chrono_literals;
using RealClock = std::chrono::steady_clock;

constexpr Duration kGateTime = 100us;
constexpr Duration kUpdateTime = 1s;
/// Past this many looks at files or the store with nothing changed, each takes longer, so that a
/// loop that polls them comes to its deadline.
constexpr int kQuickIdleLooks = 1000;
constexpr Duration kSlowLookTime = 20ms;
/// A restart comes at a multiple of this, so that its clock does not tell one kill from another.
constexpr Duration kRestartTime = 60s;
/// A job hangs if it passes this many gates, or sleeps this often, and changes nothing.
constexpr int kMostIdleGates = 50'000;
constexpr int kMostIdleSleeps = 700;
/// Or if this many timeouts expire in a deadlock, and it only tries again.
constexpr int kMostIdleTimeouts = 16;
/// Past this many, each sleep takes at least a second, so that the job's own timeouts come soon.
constexpr int kExactIdleSleeps = 100;
/// How long, in real time, no thread may stir before the job hangs: if each rank waits at a gate,
/// and if one waits for something that derail cannot see.
constexpr std::chrono::microseconds kSilenceAtGates = 250ms;
constexpr std::chrono::microseconds kSilenceElsewhere = 5s;
constexpr auto kPauseOfSleep = kSilenceElsewhere / (kMostIdleSleeps - kExactIdleSleeps);

class RunningJob {
 public:
  RunningJob(World& world, const Servers& servers, RunFiles& files, const Launch& launch,
             const RanksStarter& start)
      : world_(world),
        folders_(servers.code_folders()),
        files_(files),
        launch_(launch),
        recorder_(world, servers, files, launch),
        ranks_(start({[this] { return now(); }, [this] { return keep_waiting(); }})) {
    if (files.storage() == StorageKind::nfs)
      nfs_.emplace(world.scheduler(), files, servers.machines());
  }

  JobLog run() && {
    for (take_stock(0); !recorder_.is_over();) {
      std::vector<const Gate*> ready = ranks_->waiting();
      std::erase_if(ready, [&](const Gate* gate) { return !is_ready(*gate); });
      if (ready.empty()) {
        if (!recorder_.any_runs()) break;
        idle();
        take_stock(0);
        continue;
      }
      if (launch_.observation.gradients && ready.size() > 1 && are_independent(ready)) {
        let_all_through(ready);
        continue;
      }
      // A copy, since the gate goes when it opens.
      const Gate gate = turns_.next(std::move(ready), recorder_.updates_begun());
      let_through(gate);
      take_stock(gate.thread);
    }
    collectives_.finish();
    recorder_.log().real_seconds = (RealClock::now() - started_) / 1.0s;
    pass_time(2 * kRestartTime - now() % kRestartTime);
    return recorder_.finish();
  }

 private:
  Duration now() const { return world_.scheduler().now(); }
  void pass_time(Duration duration) { world_.scheduler().sleep(duration); }
  static Duration wakes_at(const Gate& gate) {
    const std::optional<Duration> timeout = gate.timeout();
    return timeout ? gate.arrived + *timeout : Duration::max();
  }
  bool is_ready(const Gate& gate) const {
    if (now() >= wakes_at(gate)) return true;
    return gate.as<Sleep>() ? faults_.interrupts(gate) : !collectives_.blocks(gate);
  }
  void note_progress() { idle_gates_ = idle_looks_ = idle_sleeps_ = idle_timeouts_ = 0; }

  bool keep_waiting() const {
    if (launch_.keep_going && !launch_.keep_going()) throw Error("interrupted.");
    return !recorder_.is_over() && RealClock::now() - started_ <= launch_.time_limit;
  }

  std::string stacks() { return describe_ranks(*ranks_, recorder_, collectives_, folders_); }

  void stop_as_hung(const std::string& why) {
    Site site;
    for (const Gate* gate : ranks_->waiting()) {
      if (!site.function.empty()) break;
      if (gate->is_main) site.function = recorder_.place(gate->stack).function;
    }
    recorder_.stop(JobEnd::hung, why + "\n" + stacks(), site);
  }

  /// Call it whenever all threads have stopped.
  void take_stock(ThreadId last_let_through) {
    if (recorder_.is_over()) return;
    const RankLog& first = recorder_.log().ranks[0];
    if (!keep_waiting()) {
      return recorder_.stop(
          JobEnd::too_long,
          fmt::format("it still ran after {:g} s, having made {}\n{}", launch_.time_limit / 1.0s,
                      counted(first.updates(), "update"), stacks()));
    }
    const std::vector<RankNews> news = ranks_->take_news();
    for (const RankNews& each : news) recorder_.add_file_uses(each.files);
    for (int rank = 0; rank < std::ssize(news); ++rank) {
      for (const Note& note : news[rank].notes) take_note(rank, note);
      if (news[rank].exit_status) take_exit(rank, *news[rank].exit_status);
    }
    if (const auto write = recorder_.settled(ranks_->waiting(), last_let_through)) {
      faults_.after_write(*write);
    }
    if (faults_.keep_deadlines()) return take_stock(0);
    if (idle_gates_ > kMostIdleGates || idle_sleeps_ > kMostIdleSleeps) {
      stop_as_hung("the ranks poll for something that never comes");
    }
    if (first.updates() > kMaxUpdates) {
      recorder_.stop(JobEnd::endless, fmt::format("it makes more than {} updates", kMaxUpdates));
    }
  }

  void take_note(int rank, const Note& note) {
    if (const auto* edit = std::get_if<TensorEdited>(&note.event)) {
      return collectives_.tensor_edited(rank, *edit);
    }
    if (std::holds_alternative<StepMade>(note.event)) {
      note_progress();
      // What it makes of a failed collective is no part of the training.
      if (collectives_.has_failed(rank)) return;
    }
    recorder_.add_note(rank, note);
  }

  void take_exit(int rank, int status) {
    if (!recorder_.runs(rank)) return;
    if (status == 0) return recorder_.rank_finished(rank);
    // What it has started goes with it.
    ranks_->kill_rank(rank);
    recorder_.rank_failed(rank, status, ranks_->output_of(rank));
  }

  /// No gate can open.
  void idle() {
    Duration next = Duration::max();
    int main_threads = 0;
    for (const Gate* gate : ranks_->waiting()) {
      main_threads += gate->is_main ? 1 : 0;
      next = std::min(next, wakes_at(*gate));
    }
    // The launcher ends such a job. It cannot hang.
    if (recorder_.log().end != JobEnd::finished) {
      return pass_time(std::min(next, faults_.next_deadline().value_or(now())) - now());
    }
    const bool all_at_gates = main_threads == recorder_.ranks_running();
    std::optional<Timeouts::Due> due = timeouts_.first(ranks_->waiting());
    // After SIGTERM the grace period is the limit, and a timeout would only hide a deadlock.
    if (due && (due->time > next || recorder_.log().got_sigterm)) due.reset();
    if (next != Duration::max()) {
      return due && all_at_gates ? time_out(*due) : sleep_until(next, all_at_gates);
    }
    if (ranks_->stirs_within(all_at_gates ? kSilenceAtGates : kSilenceElsewhere)) return;
    if (due && due->length < kLongTimeout && ++idle_timeouts_ <= kMostIdleTimeouts) {
      return time_out(*due);
    }
    stop_as_hung("no rank can go on");
  }

  void sleep_until(Duration time, bool all_at_gates) {
    const Duration least = ++idle_sleeps_ > kExactIdleSleeps ? 1s : 0s;
    // What the job waits for may take real time: a child, or a lock that another run holds.
    if (least > 0s && ranks_->stirs_within(kPauseOfSleep)) return;
    const Duration asked = time - now();
    const Duration passed = std::max(asked, least);
    // A rank at no gate waits in real time, which another thread's sleeps must not outrun.
    timeouts_.leave_out(all_at_gates ? passed - asked : passed, ranks_->waiting());
    pass_time(passed);
  }

  void time_out(const Timeouts::Due& due) {
    const Gate& gate = due.gate;
    if (due.time > now()) pass_time(due.time - now());
    const CodePlace place = recorder_.place(gate, gate.stack);
    const std::string text = fmt::format("times out after {:g} s in {}", due.length / 1.0s,
                                         collectives_.operation_awaited(gate));
    recorder_.note_timeout(fmt::format("{} {}\n{}", recorder_.lane_of(gate), text, stacks()),
                           {place.function});
    recorder_.record(recorder_.lane_of(gate), EventKind::milestone, text, place.line);
    timeouts_.gate_opened(gate);
    ranks_->reply(gate, collectives_.time_out(gate));
  }

  void let_through(const Gate& gate) {
    // An update of a tiny job stands for so many of a real one that they outlast any cache.
    if (nfs_ && gate.as<StartUpdate>()) nfs_->forget(recorder_.machine_of(gate.rank));
    if (gate.as<StartThread>()) {
      recorder_.thread_started(gate);
      return ranks_->reply(gate, {});
    }
    ++idle_gates_;
    if (const auto* refused = gate.as<RefusedConnection>()) {
      return recorder_.add_refused_connection(gate, ranks_->make_call(gate, refused->error).stack);
    }
    if (gate.as<StartUpdate>()) timeouts_.leave_out(time_for(gate), ranks_->waiting());
    timeouts_.gate_opened(gate);
    pass_time(time_for(gate));
    faults_.open_gate(gate, [&](int error) {
      if (gate.as<FileCall>()) return make_file_call(gate, error);
      const CodePlace place = recorder_.place(gate, gate.stack);
      ranks_->reply(gate, gate.as<Sleep>() ? seconds_left(gate) : collectives_.serve(gate, place));
      return place.line;
    });
  }

  Duration time_for(const Gate& gate) {
    if (gate.as<StartUpdate>() && gate.rank == 0) return kUpdateTime;
    const bool looks =
        gate.as<UseStore>() || (gate.as<FileCall>() && !gate.as<FileCall>()->changes);
    return looks && ++idle_looks_ > kQuickIdleLooks ? kSlowLookTime : kGateTime;
  }

  /// Of a sleep that a signal has cut short.
  std::string seconds_left(const Gate& gate) const {
    return now() < wakes_at(gate) ? fmt::format("{}", (wakes_at(gate) - now()) / 1.0s) : "";
  }

  /// For a run that tries no order and no fault, so that the ranks use a core each.
  void let_all_through(const std::vector<const Gate*>& ready) {
    std::vector<Gate> gates;
    for (const Gate* gate : ready) gates.push_back(*gate);
    ranks_->together([&] {
      for (const Gate& gate : gates) {
        if (!recorder_.is_over()) let_through(gate);
      }
    });
    take_stock(gates.back().thread);
  }

  /// Returns its place.
  std::string make_file_call(Gate gate, int error) {
    auto& call = std::get<FileCall>(gate.request);
    const int machine = recorder_.machine_of(gate.rank);
    const auto exists = [&] {
      return files_.view(machine).find(call.path, false).file.has_value();
    };
    const bool existed = (call.name == "append" || call.name == "write") && exists();
    // The kernel says that the name is taken before it looks for room or permission.
    if (call.name == "mkdir" && exists()) error = 0;
    const StaleAnswer stale = nfs_ && error == 0 ? nfs_->answer(machine, call) : StaleAnswer();
    call.stand_in = stale.stand_in;
    const CallResult result = ranks_->make_call(gate, error != 0 ? error : stale.error);
    if (error == 0) require_room(result.value);
    if (call.changes && result.value >= 0) note_progress();
    return recorder_.add_file_call(gate, {result, existed, error != 0, stale.belief});
  }

  World& world_;
  const CodeFolders& folders_;
  RunFiles& files_;
  const Launch& launch_;
  RealClock::time_point started_ = RealClock::now();
  JobRecorder recorder_;
  Turns turns_{world_.choices()};
  Collectives collectives_{recorder_};
  Timeouts timeouts_;
  std::optional<NfsClients> nfs_;
  int idle_gates_ = 0;
  int idle_looks_ = 0;
  int idle_sleeps_ = 0;
  int idle_timeouts_ = 0;
  /// After all that its clock uses.
  std::unique_ptr<Ranks> ranks_;
  JobFaults faults_{world_, *ranks_, recorder_, collectives_};
};

}  // namespace

Json to_json(const Observation& observation) {
  const auto& [poison, gradients, gathers, snapshots, states, samples, form] = observation;
  Json json = {{"poison", poison},       {"gradients", gradients}, {"gathers", gathers},
               {"snapshots", snapshots}, {"states", states},       {"samples", samples},
               {"form", nullptr}};
  if (!form) return json;
  json["form"] = {{"clips", form->clips},
                  {"merged", form->merged},
                  {"micro_batch", form->micro_batch},
                  {"new_weights", form->new_weights}};
  return json;
}

JobLog run_job(World& world, const Servers& servers, RunFiles& files, const Launch& launch,
               const RanksStarter& start) {
  files.begin_job(servers.machines());
  const RanksStarter real = [&](Ranks::Clock clock) {
    return start_ranks(servers, files, launch, std::move(clock));
  };
  JobLog log = RunningJob(world, servers, files, launch, start ? start : real).run();
  require_room(files, log);
  if (log.lost_power) {
    EventKind kind = EventKind::fault;
    for (const std::string& line : launch.disk->lose_power(world.choices())) {
      world.trace().add(
          {world.scheduler().now(), "storage", std::exchange(kind, EventKind::milestone), line});
    }
  }
  return log;
}

}  // namespace derail::sim::job
