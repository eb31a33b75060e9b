#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "sim/script/script.h"

namespace derail::sim {

/// What became of a hold.
enum class HoldResult : std::uint8_t {
  not_reached,
  /// Its `until` had been passed already.
  not_needed,
  held,
  /// Nothing else could happen, and its `until` had not been passed.
  gave_way,
};

/// Decides where the holds of a script stop tasks, and when those go on.
class HoldPlan {
 public:
  HoldPlan() = default;
  explicit HoldPlan(const std::vector<Hold>& holds);

  /// Keeps every point from now on, which is slow.
  void keep_points() { keeps_points_ = true; }
  /// If not, it need not be told of any point.
  bool is_active() const { return keeps_points_ || !holds_.empty(); }

  /// Whether the caller must stop before this point. If so, `resume` is called once, when it should
  /// ask again.
  bool stops(const Call& call, const Caller& caller, const std::function<void()>& resume);
  void pass(const Call& call, const Caller& caller, bool died = false);
  /// At the point that was passed last.
  void note_strike(Effect effect);
  /// Ends one hold that is stopping something, if there is any: the first with no `until`, or else
  /// the first.
  bool give_way();

  bool stops_a_task() const;
  std::vector<HoldResult> results() const;
  std::vector<Point> release_points() { return std::move(points_); }

 private:
  struct State {
    Hold hold;
    std::int64_t before_matches = 0;
    std::int64_t until_matches = 0;
    bool is_over = false;
    HoldResult result = HoldResult::not_reached;
    std::vector<std::function<void()>> waiting;
  };
  static void end(State& state);

  std::vector<State> holds_;
  std::vector<Point> points_;
  bool keeps_points_ = false;
};

}  // namespace derail::sim
