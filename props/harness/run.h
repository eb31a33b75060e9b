#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/json.h"
#include "props/harness/bug.h"
#include "props/harness/excuse.h"
#include "props/harness/invariant.h"
#include "sim/world.h"

namespace derail::props {

struct Violation {
  std::string invariant;
  /// What was expected and what happened, in a line or two.
  std::string explanation;
};

/// How often each micro-batch counted in one update, for reports.
struct UpdateCounts {
  /// Such as "op 5".
  std::string label;
  std::map<int, double> expected;
  std::map<int, double> actual;
};

/// One update of a user's job beside the unbroken run's, for reports.
struct ComparedUpdate {
  /// Such as "7, rank 0".
  std::string label;
  /// The batch, the learning rate, the optimizer's state and the new weights. Empty for a run that
  /// makes no such update.
  std::vector<std::string> unbroken, actual;
};

/// What a suite is given for one run, and where its findings go.
class Run {
 public:
  Run(sim::World& world, const Bug* bug, std::string device)
      : world_(world), bug_(bug), device_(std::move(device)) {}

  /// From now on, no other invariant ends the run.
  void watch_only(std::string invariant) { watched_ = std::move(invariant); }

  sim::World& world() { return world_; }
  /// As LibTorch writes it: "cpu", "cuda".
  const std::string& device() const { return device_; }
  /// Pass the parts of every new engine and manager through these. A suite learns nothing else
  /// about the bug.
  void plant(EngineParts& parts) const;
  void plant(ManagerParts& parts) const;

  /// Counts one evaluation, so call it only where the invariant could fail. The first violation
  /// ends the run: every process is killed, and later checks are ignored, as are those of a dead
  /// task. Never throws. Returns `holds`.
  template <typename Explain>
  bool check(const Invariant& invariant, bool holds, const Explain& explain) {
    if (violation_ || !world_.scheduler().caller_alive()) return holds;
    ++evaluations_[invariant.name];
    if (!holds && (watched_.empty() || watched_ == invariant.name)) fail(invariant, explain());
    return holds;
  }
  bool failed() const { return violation_.has_value(); }
  /// Call it where `excuse` is all that keeps a check from being made, or from failing. Returns
  /// `applies`.
  bool excuse(Excuse excuse, bool applies = true) {
    if (applies && !violation_ && world_.scheduler().caller_alive()) excuses_.insert(excuse);
    return applies;
  }

  /// World::run, then the invariants that all suites share.
  sim::Ending run_processes();

  void show_update(UpdateCounts update) { updates_.push_back(std::move(update)); }
  void show_comparison(std::vector<ComparedUpdate> rows) { comparison_ = std::move(rows); }
  /// The weight of each backward of a user's job in each update, as the JSON report has it.
  void show_gradients(Json account) { gradients_ = std::move(account); }
  /// For a suite whose runs can show several findings at once: all of them, in its own terms.
  void show_findings(Json findings) { findings_ = std::move(findings); }

  const std::optional<Violation>& violation() const { return violation_; }
  const std::map<std::string_view, std::uint64_t>& evaluations() const { return evaluations_; }
  const std::set<Excuse>& excuses() const { return excuses_; }
  const std::vector<UpdateCounts>& updates() const { return updates_; }
  const std::vector<ComparedUpdate>& comparison() const { return comparison_; }
  const Json& gradients() const { return gradients_; }
  const Json& findings() const { return findings_; }

 private:
  void fail(const Invariant& invariant, std::string explanation);

  sim::World& world_;
  const Bug* bug_;
  std::string device_;
  std::string watched_;
  std::optional<Violation> violation_;
  std::map<std::string_view, std::uint64_t> evaluations_;
  std::set<Excuse> excuses_;
  std::vector<UpdateCounts> updates_;
  std::vector<ComparedUpdate> comparison_;
  Json gradients_;
  Json findings_;
};

}  // namespace derail::props
