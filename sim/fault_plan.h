#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sim/choices.h"
#include "sim/fault.h"

namespace derail::sim {

/// Indexed by the enumerations.
const std::vector<std::string_view>& effect_names();
const std::vector<std::string_view>& profile_names();
std::string_view name_of(Effect effect);
std::string_view name_of(Profile profile);
/// What Fault::call may be.
const std::vector<std::string_view>& call_names();

class EffectSet {
 public:
  constexpr EffectSet() = default;
  constexpr EffectSet(std::initializer_list<Effect> effects) {
    for (const Effect effect : effects) bits_ |= 1U << static_cast<unsigned>(effect);
  }
  constexpr bool has(Effect effect) const {
    return (bits_ >> static_cast<unsigned>(effect) & 1U) != 0;
  }
  constexpr EffectSet operator|(EffectSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  std::uint32_t bits_ = 0;
};

enum class CallGroup : std::uint8_t {
  storage,
  collective,
  task,
  /// The middle of another call. Only a fault or a hold that names it counts it.
  inside,
};

/// In the middle of a listing of a directory on a file system.
inline constexpr std::string_view kReaddir = "readdir";

/// A call at the seam.
struct Call {
  CallGroup group = CallGroup::task;
  /// One of call_names().
  std::string_view name;
  std::string_view path;
  /// What can strike it besides kill, power_loss and delay, which can strike any call.
  EffectSet effects;

  /// Whether `word` is its name or that of its group. No word at all names any whole call.
  bool is_named(std::string_view word) const;
};

struct Caller {
  std::string_view process;
  std::string_view task;
  std::string_view activity;

  /// Whether `name` is that of its task, alone or as in "pruner of rank 0".
  bool is_task(std::string_view name) const;
  /// Whether its activity starts with these words, which may be none.
  bool is_doing(std::string_view words) const;
};

/// Decides which calls the faults of a run strike.
class FaultPlan {
 public:
  explicit FaultPlan(std::vector<Fault> faults);

  /// Never Effect::error, for which one of the call's own errors is chosen.
  std::optional<Effect> strike(const Call& call, const Caller& caller, Choices& choices);

  /// No fault strikes from now on, so that liveness can be checked.
  void stop() { stopped_ = true; }
  bool is_stopped() const { return stopped_; }
  /// Counts a strike that no fault of the plan made.
  void add_strike(Effect effect) { strikes_.push_back(effect); }
  const std::vector<Fault>& faults() const { return faults_; }
  bool plans(Effect effect) const {
    return std::ranges::count(faults_, effect, &Fault::effect) > 0;
  }
  /// Whether faults()[index] has struck.
  bool has_struck(std::size_t index) const { return struck_[index]; }
  /// The effect of each strike so far.
  const std::vector<Effect>& strikes() const { return strikes_; }

  /// Keeps every call from now on, which is slow, so that addresses() can answer.
  void keep_calls() { keeps_calls_ = true; }
  /// For each strike, a fault that names just that call, as exactly as its meaning allows.
  const std::vector<Fault>& addresses() const { return addresses_; }

 private:
  struct PastCall {
    CallGroup group;
    EffectSet effects;
    std::string name, process, task, activity;
  };
  Fault address_of_last_call(Effect effect) const;

  std::vector<Fault> faults_;
  std::vector<std::int64_t> matches_;
  std::vector<bool> struck_;
  std::vector<Effect> strikes_;
  std::vector<PastCall> calls_;
  std::vector<Fault> addresses_;
  bool keeps_calls_ = false;
  bool stopped_ = false;
};

}  // namespace derail::sim
