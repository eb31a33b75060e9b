#include "sim/job/job_faults.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "sim/job/pending.h"

namespace derail::sim::job {
namespace {

/// `path` is that of its file, as the user knows it.
Call call_of(const Gate& gate, std::string_view path) {
  constexpr EffectSet kEndings = {Effect::kill_all, Effect::sigterm};
  if (const auto* file = gate.as<FileCall>()) {
    return {CallGroup::storage, file->name, path, file->effects() | kEndings};
  }
  if (gate.as<StartUpdate>()) return {CallGroup::task, "yield", "", kEndings};
  if (gate.as<Sleep>()) return {CallGroup::task, "sleep", "", kEndings};
  return {CallGroup::collective, gate.as<StartCollective>() ? "exchange" : "wait", "", kEndings};
}

}  // namespace

void JobFaults::open_gate(const Gate& gate, const std::function<std::string(int)>& open) {
  JobLog& log = recorder_.log();
  const auto* file = gate.as<FileCall>();
  const std::string path =
      file ? recorder_.folders().shown(file->path.empty() ? file->new_path : file->path) : "";
  const Call call = call_of(gate, path);
  const std::string process = fmt::format("rank {}", gate.rank);
  const std::string lane = recorder_.lane_of(gate);
  const std::string activity = recorder_.activity(log.ranks[gate.rank].updates());
  std::optional<Effect> effect =
      world_.faults().strike(call, {process, recorder_.task_of(gate), activity}, world_.choices());
  const std::string machine = recorder_.machine_name(gate.rank);
  const bool is_of_machine =
      !effect && std::ranges::count(world_.faults().faults(), machine, &Fault::task) > 0;
  if (is_of_machine) {
    effect = world_.faults().strike(call, {machine, machine, activity}, world_.choices());
  }
  if (effect == Effect::kill) {
    return kill_before(gate, is_of_machine ? Victim::machine : Victim::rank);
  }
  if (effect == Effect::kill_all || effect == Effect::power_loss) {
    log.lost_power = effect == Effect::power_loss;
    return kill_before(gate, Victim::job);
  }
  const bool signals = effect == Effect::sigterm && !signalled_at_;
  const std::string description =
      signals ? describe_call(gate, collectives_, recorder_.folders()) : "";
  if (signals) {
    log.disturbed = log.got_sigterm = true;
    send_sigterm();
  }
  // The signal may have ended the process of a thread that is not its main one.
  const bool is_gone =
      signals && std::ranges::count(ranks_.waiting(), gate.thread, &Gate::thread) == 0;
  const bool fails = effect && file && file->effects().has(*effect);
  const std::string place = is_gone ? "" : open(fails ? errno_of(*effect) : 0);
  recorder_.add_point(gate, call, place);
  if (!signals) return;
  recorder_.record(recorder_.job_name(), EventKind::fault,
                   fmt::format("gets SIGTERM, with {} at: {}", lane, description), place);
}

void JobFaults::after_write(const FileWrite& write) {
  if (!recorder_.any_runs()) return;
  const std::string activity = recorder_.activity(write.after_update);
  const std::optional<Effect> effect =
      world_.faults().strike({CallGroup::task, "yield", "", {Effect::kill_all}},
                             {"job", "job", activity}, world_.choices());
  if (!effect) return;
  recorder_.log().lost_power = effect == Effect::power_loss;
  recorder_.record(recorder_.job_name(), EventKind::fault, "is killed", "");
  recorder_.stop(JobEnd::killed);
}

std::optional<Duration> JobFaults::next_deadline() const {
  if (signalled_at_) return *signalled_at_ + kGracePeriod;
  return died_at_ ? std::optional(*died_at_ + kMonitorInterval) : std::nullopt;
}

bool JobFaults::keep_deadlines() {
  if (recorder_.is_over() || !recorder_.any_runs()) return false;
  const Duration now = world_.scheduler().now();
  if (!died_at_ && recorder_.log().end != JobEnd::finished) died_at_ = now;
  if (now < next_deadline().value_or(Duration::max())) return false;
  if (signalled_at_) {
    const EventKind kind = recorder_.log().got_sigterm ? EventKind::fault : EventKind::log;
    recorder_.record(recorder_.job_name(), kind, "is killed at the end of its grace period", "");
    recorder_.stop(JobEnd::killed);
    return false;
  }
  recorder_.record(recorder_.job_name(), EventKind::log, "gets SIGTERM, because a rank has died",
                   "");
  send_sigterm();
  return true;
}

void JobFaults::send_sigterm() {
  signalled_at_ = world_.scheduler().now();
  ranks_.send_sigterm();
}

void JobFaults::kill_before(const Gate& gate, Victim victim) {
  const std::string call = describe_call(gate, collectives_, recorder_.folders());
  const std::string stack = gate.as<FileCall>() ? ranks_.stack_before_death(gate) : gate.stack;
  const std::string lane = recorder_.lane_of(gate);
  const std::int64_t updates = recorder_.log().ranks[gate.rank].updates();
  recorder_.record(victim == Victim::job       ? recorder_.job_name()
                   : victim == Victim::machine ? recorder_.machine_name(gate.rank)
                                               : lane,
                   EventKind::fault,
                   fmt::format("is killed after {}, before {}{}", counted(updates, "update"),
                               victim == Victim::rank ? "" : recorder_.task_of(gate) + "'s ", call),
                   recorder_.place(gate, stack).line);
  if (victim == Victim::job) return recorder_.stop(JobEnd::killed);
  recorder_.give_up(JobEnd::killed);
  for (int rank = 0; rank < recorder_.ranks(); ++rank) {
    const bool is_neighbour = recorder_.machine_of(rank) == recorder_.machine_of(gate.rank);
    if (!recorder_.runs(rank) || !(victim == Victim::machine ? is_neighbour : rank == gate.rank)) {
      continue;
    }
    recorder_.rank_ended(rank);
    ranks_.kill_rank(rank);
  }
}

}  // namespace derail::sim::job
