#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "model/os/subprocess.h"
#include "props/tools/crash/checker.h"
#include "props/tools/crash/state.h"
#include "props/tools/crash/state_builder.h"

namespace derail::props::crash {

/// Builds and checks states of one run, each at most once.
class Trials {
 public:
  Trials(const sim::RecordedRun& run, Checker& checker, const std::string& workspace)
      : run_(run), checker_(checker), builder_(run, workspace), model_(run.start) {}

  const sim::RecordedRun& run() const { return run_; }
  const Checker& checker() const { return checker_; }
  Fingerprints& fingerprints() { return fingerprints_; }
  StateBuilder& builder() { return builder_; }
  sim::Tree tree(const State& state);

  /// No check starts after this.
  void set_deadline(Deadline deadline) { deadline_ = deadline; }
  /// Null if the state needs a check and there is no more time for one.
  const Verdict* verdict(const State& state);
  std::optional<bool> fails(const State& state);

  std::uint64_t checks() const { return verdicts_.size(); }
  /// How often verdict() has had to return null.
  std::uint64_t refusals() const { return refusals_; }

 private:
  const sim::RecordedRun& run_;
  Checker& checker_;
  StateBuilder builder_;
  Fingerprints fingerprints_;
  /// Has played `point_` steps.
  sim::PosixModel model_;
  std::size_t point_ = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Verdict> verdicts_;
  Deadline deadline_ = kNoDeadline;
  std::uint64_t refusals_ = 0;
};

}  // namespace derail::props::crash
