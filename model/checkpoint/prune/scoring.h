#pragma once

// The steps of decide_retention, for those who need them apart.

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "model/checkpoint/retention.h"

namespace derail {

/// Finds the checkpoint that a result is about.
class ResultMatcher {
 public:
  ResultMatcher(std::span<const CheckpointInfo> complete, const EvalLog& log);
  /// An index into `complete`. Nothing if its step is not there, or was saved again since.
  std::optional<std::size_t> checkpoint_of(const EvalResult& result) const;

 private:
  struct Match {
    std::size_t index = 0;
    std::uint64_t void_before = 0;
  };
  std::unordered_map<Step, Match> by_step_;
};

/// Those of `complete` that have a usable result, best first.
std::vector<Score> rank_checkpoints(std::span<const CheckpointInfo> complete,
                                    const RetentionPolicy& policy, const EvalLog& log);

/// decide_retention, given that ranking.
std::vector<Verdict> give_verdicts(std::span<const CheckpointInfo> complete,
                                   const RetentionPolicy& policy, const EvalLog& log,
                                   const std::set<Step>& pinned, std::span<const Score> ranking);

}  // namespace derail
