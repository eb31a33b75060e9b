#pragma once

// Real Python processes as the ranks of a simulation.
//
// Every thread runs freely until it is at a *gate* (a collective, the store, a sleep, an update, or
// a call on a file that the job changes) or sleeps in the kernel. Then one is let through, as the
// world's choices say, and the world's fault plan may strike its call.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/job/disk_mirror.h"
#include "sim/job/log.h"
#include "sim/job/ranks.h"
#include "sim/job/run_files.h"
#include "sim/job/servers.h"
#include "sim/world.h"

namespace derail::sim::job {

inline constexpr std::int64_t kMaxUpdates = 2000;

/// How a job is changed, so that it can be compared with another form of it. It has no dropout.
struct ComparedForm {
  /// False turns the clipping of gradients off, which would hide a wrong scale.
  bool clips = true;
  /// If it is over 1, micro-batches are this many times as large, and the framework is told to
  /// accumulate none. `micro_batch` is what that comes to, if there is a Setup::micro_batch.
  std::int64_t merged = 1, micro_batch = 0;
  /// By ParameterName::whole: those that start from weights which depend on their names alone, each
  /// with the size of a typical element.
  std::map<std::string, double> new_weights;
};

/// What the ranks do for a check, beyond what they do in every run.
struct Observation {
  /// The outputs of a collective hold NaN until it is waited for.
  bool poison = false;
  /// The ranks fill in their GradientLogs.
  bool gradients = false;
  /// With `gradients`: they also gather each DTensor at each step.
  bool gathers = false;
  /// With `gradients`: they also look for a LiveSnapshot.
  bool snapshots = false;
  /// With `gathers`: they also fill in Application::states.
  bool states = false;
  /// They fill in their LoaderLogs.
  bool samples = false;
  /// With `gradients`.
  std::optional<ComparedForm> form;
};

/// As sim/job/python/rank.py reads it.
Json to_json(const Observation& observation);

struct Launch {
  /// From 1. A fault's `during` is "job <number> update <updates that the rank has made>".
  int number = 1;
  /// What is added to the command.
  std::vector<std::string> arguments;
  Observation observation;
  /// In real time.
  std::chrono::milliseconds time_limit{60'000};
  /// Needed if the power may be lost.
  DiskMirror* disk = nullptr;

  /// For a job whose ranks make different numbers of updates: rank 0's date each FileWrite.
  bool counts_by_first_rank = false;
  /// For a restart without `updates_inherited`: it is known to load before its first update.
  bool loads_first = false;

  /// For the story: the file or folder that a FileWrite saves, or nothing if it is no save.
  std::function<std::optional<WrittenFile>(const FileWrite&)> find_save;
  /// For the story, once each rank has made a step: how many updates earlier jobs have passed on.
  std::function<std::optional<std::int64_t>(const JobLog&)> updates_inherited;
  /// Called several times a second. False ends the job with an Error.
  std::function<bool()> keep_going;
};

/// Forks the ranks from `servers`, and traces them.
std::unique_ptr<Ranks> start_ranks(const Servers& servers, RunFiles& files, const Launch& launch,
                                   Ranks::Clock clock);

using RanksStarter = std::function<std::unique_ptr<Ranks>(Ranks::Clock)>;

/// Runs a job until it ends, and leaves no process of it. `start` takes the place of start_ranks.
/// Throws Error.
JobLog run_job(World& world, const Servers& servers, RunFiles& files, const Launch& launch,
               const RanksStarter& start = nullptr);

}  // namespace derail::sim::job
