#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/env/env.h"
#include "sim/choices.h"
#include "sim/fault_plan.h"
#include "sim/scheduler.h"
#include "sim/trace.h"

namespace derail::sim {

class Disk;
class Network;

struct LogLine {
  /// The process, as "rank 0".
  std::string process;
  Severity severity = Severity::info;
  std::string message;
};

/// How the processes of one World::run ended.
struct Ending {
  /// In the order in which they were started.
  std::vector<ProcessStatus> processes;
  /// The tasks could not go on, or would never stop: a report with each one's last call.
  std::optional<std::string> deadlock;
  /// Ranks made different collective calls, or changed an input in flight.
  std::optional<std::string> mismatch;

  bool all_returned() const;
  /// What the first process that crashed threw, if one did.
  std::optional<std::string> crash() const;
  /// What went wrong, for people; empty if all returned.
  std::string problems() const;
};

/// One simulated cluster. Storage and time last across runs, so a restart is one more run():
///
///   World world(/*seed=*/1);
///   world.start_ranks(2, [&](const Env& env) { ... });
///   const Ending ending = world.run();
class World {
 public:
  using Main = std::function<void(const Env&)>;

  explicit World(std::unique_ptr<Strategy> strategy, Profile profile = Profile::posix,
                 std::vector<Fault> faults = {});
  /// With a random strategy.
  explicit World(std::uint64_t seed, Profile profile = Profile::posix,
                 std::vector<Fault> faults = {});
  ~World();

  /// Starts a new group of processes "rank 0", "rank 1" and so on, each on the machine of that
  /// number. When one dies or throws, the others get PeerError from the collectives that it missed.
  void start_ranks(int world_size, Main main);
  /// Starts a process that is a group by itself, such as an evaluator.
  void start_process(std::string name, int machine, Main main);
  Ending run();

  /// A line in the story of a failure, in the caller's lane. Throws Killed for a dead caller, so
  /// that what follows it happens only in a live process.
  void note(std::string text);
  /// A point at which other tasks may run and faults may strike.
  void yield();
  /// Kills the latest group of ranks.
  void kill_ranks();

  Scheduler& scheduler() { return scheduler_; }
  Choices& choices() { return choices_; }
  Trace& trace() { return trace_; }
  FaultPlan& faults() { return faults_; }
  Disk& disk() { return *disk_; }
  Profile profile() const { return profile_; }
  /// What live processes have logged.
  const std::vector<LogLine>& log_lines() const { return log_lines_; }

 private:
  ProcessId start_member(std::string name, int machine, Network& network, int rank,
                         std::shared_ptr<Main> main);

  Profile profile_;
  Choices choices_;
  Trace trace_;
  FaultPlan faults_;
  Scheduler scheduler_;
  std::unique_ptr<Disk> disk_;
  std::unique_ptr<Tasks> tasks_;
  std::vector<LogLine> log_lines_;
  std::unique_ptr<Log> log_;
  std::vector<std::unique_ptr<Network>> networks_;
  std::uint64_t groups_started_ = 0;
  std::vector<ProcessId> started_;
  std::vector<ProcessId> ranks_;
};

}  // namespace derail::sim
