#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "props/tools/crash/checker.h"
#include "props/tools/crash/state.h"
#include "props/tools/crash/trials.h"
#include "sim/trace.h"

namespace derail::props::crash {

struct Finding {
  /// Public, as "file-not-synced".
  std::string cause;
  /// What it takes: "kill", "power", "ENOSPC" or "EIO".
  std::string fault;
  std::string headline;
  /// The few operations that matter.
  std::vector<std::string> story;
  std::string fix;
  /// All that it was seen to happen to.
  std::vector<std::string> paths;
  std::uint64_t states = 0;

  /// The rest is of one state.
  Verdict verdict;
  std::string directory;
  std::string command;
  std::vector<sim::Event> events;
};

struct Findings {
  std::vector<Finding> list;
  std::uint64_t states_tried = 0;
  std::uint64_t states_total = 0;
  /// False if there are more states than `states_total`, which could not be listed in time.
  bool total_is_known = true;
  /// With those that served to narrow findings down.
  std::uint64_t checks = 0;
  /// Spent on trying states.
  double seconds = 0;
  std::size_t steps = 0;
  std::vector<sim::FallibleCall> calls;
  std::vector<std::string> notes;
};

/// Fills in what a finding has of one state, which has failed, and keeps that state under `out`.
void keep_evidence(Trials& trials, const State& state, const std::string& out, Finding& finding);

/// Throws UsageError unless the program ended with status 0.
void require_success(const sim::RecordedRun& run, const std::string& program);

/// Throws UsageError unless the check passes on what the whole run left.
void require_sound_check(Trials& trials);

}  // namespace derail::props::crash
