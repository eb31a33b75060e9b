#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "model/os/subprocess.h"
#include "props/tools/crash/checker.h"
#include "props/tools/crash/open_watcher.h"
#include "props/tools/crash/state.h"
#include "props/tools/crash/state_builder.h"

namespace derail::props::crash {

/// By path.
using OpenedFiles = std::map<std::string, sim::InodeId>;

/// Builds and checks states of one run, each at most once, and notes what the check opens.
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
  const Verdict* verdict(const State& state) { return verdict(tree(state), state); }
  /// Of any tree, with the times and the output of `state`.
  const Verdict* verdict(const sim::Tree& tree, const State& state);
  std::optional<bool> fails(const State& state);

  /// What the check opened in `state`. Nothing if that has not been checked.
  OpenedFiles opened(const State& state);
  /// What it has opened in any state.
  const std::set<sim::InodeId>& ever_opened() const { return ever_opened_; }
  /// One of the run's links_out behind which it has opened a changed file, if there is any.
  const sim::LinkOut* followed_link() const { return followed_link_; }
  bool sees_all_opens() const { return watcher_.sees_all(); }

  std::uint64_t checks() const { return trials_.size(); }
  std::uint64_t passes() const { return passes_; }
  /// How often verdict() has had to return null.
  std::uint64_t refusals() const { return refusals_; }

 private:
  struct Trial {
    Verdict verdict;
    /// In the order of Tree::walk, which is the same for all trees with one fingerprint.
    std::vector<bool> opened;
  };

  std::optional<Trial> check(const sim::Tree& tree, const State& state);

  const sim::RecordedRun& run_;
  Checker& checker_;
  StateBuilder builder_;
  Fingerprints fingerprints_;
  OpenWatcher watcher_;
  /// Has played `point_` steps.
  sim::PosixModel model_;
  std::size_t point_ = 0;
  std::map<std::pair<std::uint64_t, std::uint64_t>, Trial> trials_;
  std::set<sim::InodeId> ever_opened_;
  const sim::LinkOut* followed_link_ = nullptr;
  Deadline deadline_ = kNoDeadline;
  std::uint64_t passes_ = 0;
  std::uint64_t refusals_ = 0;
};

}  // namespace derail::props::crash
