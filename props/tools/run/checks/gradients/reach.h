#pragma once

// With what weight each backward reaches each update of a parameter.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "props/tools/run/checks/gradients/causes.h"
#include "props/tools/run/checks/gradients/replicas.h"

namespace derail::props::job {

/// One backward in one update of one parameter.
struct Share {
  enum class Kind : std::uint8_t {
    /// It gave the parameter no gradient.
    none,
    unknown,
    /// It need not reach the update, and does not.
    excused,
    known,
  };
  Kind kind = Kind::none;
  /// 1 if it counts as much as the window's last backward.
  double weight = 0;
  /// Why it is unknown, or excused.
  std::string_view reason;
  const Cause* fault = nullptr;
  /// Of the backward.
  std::string_view place;
};

/// One update of one parameter.
struct Reach {
  std::int64_t update = 0;
  std::string name;
  int optimizer = 0;
  /// Set where replicas are given different gradients: whose this is.
  std::optional<int> on_rank;
  /// By rank, for each backward since the last update.
  std::vector<std::vector<Share>> window;
  /// All backwards before those.
  Share earlier;
  /// What a weight of 1 is multiplied by: averaging, clipping, a loss scale. 0 if it is not known.
  double scale = 0;
  /// How far the gradient is from the one with even weights, as a share of that.
  double distance = 0;
  /// Of the optimizer's step.
  std::string_view place;
};

/// Why a weight is not known.
inline constexpr std::string_view kZero = "the gradients are zero";
inline constexpr std::string_view kParallel = "the gradients are parallel, or too small";
inline constexpr std::string_view kLikeLastUpdate =
    "the gradient is parallel to the last update's, so that a repeat of that would not show";
inline constexpr std::string_view kNoSum =
    "the applied gradient is no weighted sum of those of the backward passes. Something changes it "
    "element by element, or the parameter is too small to tell";
inline constexpr std::string_view kOutOfStep = "the ranks make different numbers of updates";
inline constexpr std::string_view kStraddles = "its shards are too small to measure";
/// Why a backward is not owed.
inline constexpr std::string_view kOverflow = "an inf or NaN made the job skip them";
inline constexpr std::string_view kWarmUp = "they come before training starts, as in a warm-up";
inline constexpr std::string_view kOtherWeights = "the weights were changed after them";
inline constexpr std::string_view kOtherOptimizer = "they reach another optimizer";
inline constexpr std::string_view kRankWeights =
    "the ranks' weights change from update to update, as with weights by token count";

/// For each parameter and update, by update. The result points into `ranks`.
std::vector<Reach> find_reaches(const RankLogs& ranks,
                                const std::vector<SharedParameter>& parameters);

}  // namespace derail::props::job
