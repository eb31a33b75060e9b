#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "props/findings/chart.h"
#include "props/tools/crash/checker.h"
#include "props/tools/crash/state.h"
#include "props/tools/crash/symptoms.h"
#include "props/tools/crash/trials.h"
#include "sim/trace.h"

namespace derail::props::crash {

/// A fault in how the program saves, with a state that shows it.
struct Defect {
  /// Public, as "file-not-synced".
  std::string cause;
  /// What it takes: "none", "kill", "power", or an errno such as "EIO".
  std::string fault;
  std::string headline;
  /// The few operations that matter.
  std::vector<std::string> story;
  std::string fix;
  /// All that it was seen to happen to.
  std::vector<std::string> paths;
  std::uint64_t states = 0;
  /// The first is that of `verdict`.
  std::vector<Symptom> symptoms;
  bool has_more_symptoms = false;

  /// The rest is of one state.
  Verdict verdict;
  /// The end of what the program had printed.
  std::string printed;
  std::string directory;
  std::string command;
  std::vector<sim::Event> events;
};

/// How far one fault was tried.
struct Coverage {
  /// As in Defect.
  std::string fault;
  std::uint64_t tried = 0;
  std::uint64_t total = 0;
  /// The subjects that it was never aimed at.
  std::vector<std::string> never_tried;
};

struct Findings {
  std::string program;
  std::string directory;
  std::vector<Defect> list;
  std::vector<Coverage> coverage;
  /// What is counted: "state", or "call".
  std::string_view unit = "state";
  /// False if there are more states than states_total(), which could not be listed in time.
  bool total_is_known = true;
  /// With those that served to narrow findings down.
  std::uint64_t checks = 0;
  /// Spent on trying states.
  double seconds = 0;
  std::size_t steps = 0;
  std::vector<sim::FallibleCall> calls;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  /// Of a search of crashes.
  std::optional<Chart> chart;
  /// Why an empty `list` would be no pass. Empty if it would be one.
  std::string no_verdict;

  std::uint64_t states_tried() const;
  std::uint64_t states_total() const;
};

/// What is known before any state is tried.
Findings findings_of(const sim::RecordedRun& run);

/// Fills in what a finding has of one state, which has failed, and keeps that state under `out`.
void keep_evidence(Trials& trials, const State& state, const std::string& out, Defect& defect);

/// Adds those that it does not have yet, and keeps a state for each beside the finding's own, up to
/// a limit. Call it after keep_evidence.
void add_symptoms(Trials& trials, const Symptoms& seen, Defect& defect);

/// Throws Error if Ctrl-C comes first.
bool final_state_fails(Trials& trials);

/// The last lines of some output, indented, with a newline before each.
std::string quoted_tail(std::string_view output);

}  // namespace derail::props::crash
