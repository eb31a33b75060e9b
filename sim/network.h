#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/env/collectives.h"
#include "sim/scheduler.h"

namespace derail::sim {

/// Matches the collective calls of one group of ranks, and carries their bytes. A collective that
/// a dead rank took part in may still complete on some ranks and fail on others.
class Network {
 public:
  /// One collective, across all ranks.
  struct Round {
    std::uint64_t index = 0;
    /// What every rank's call must agree on.
    std::string signature;
    int first_rank = 0;
    /// By rank.
    std::vector<std::string> payloads;
    int missing = 0;
    std::vector<TaskId> waiters;
  };

  /// `group` tells this network's events from those of others.
  Network(Scheduler& scheduler, int world_size, std::uint64_t group);

  int world_size() const { return static_cast<int>(posted_.size()); }
  Scheduler& scheduler() { return scheduler_; }

  /// Neither of these is a call at the seam by itself: enter the scheduler first.
  std::shared_ptr<Round> post(int rank, std::string signature, std::string payload);
  /// Returns once every rank's payload is there. Throws PeerError if one never will be.
  void wait(Round& round);

  void leave(int rank, Exit exit);
  /// Ends the run, for calls that no real back end would survive.
  [[noreturn]] void report_mismatch(std::string_view what);
  const std::optional<std::string>& mismatch() const { return mismatch_; }

 private:
  struct Departure {
    int rank;
    Exit exit;
  };
  void throw_if_abandoned(const Round& round);
  std::uint64_t link_of(const Round& round) const;

  Scheduler& scheduler_;
  std::uint64_t group_;
  std::vector<std::uint64_t> posted_;
  /// The rounds that some rank has yet to post, oldest first.
  std::deque<std::shared_ptr<Round>> open_;
  std::uint64_t completed_ = 0;
  /// Of the ranks that have left, the one that posted least.
  std::optional<Departure> earliest_departure_;
  std::optional<int> killed_rank_;
  std::optional<std::string> mismatch_;
};

class SimPeers final : public Peers {
 public:
  SimPeers(Network& network, int rank) : network_(network), rank_(rank) {}
  int rank() const override { return rank_; }
  int world_size() const override { return network_.world_size(); }
  std::vector<std::string> exchange(std::string_view purpose, std::string message) override;
  Network& network() { return network_; }

 private:
  Network& network_;
  int rank_;
};

}  // namespace derail::sim
