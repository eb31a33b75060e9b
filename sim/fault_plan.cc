#include "sim/fault_plan.h"

#include <algorithm>
#include <array>

namespace derail::sim {
namespace {

constexpr EffectSet kAnyCall = {Effect::kill, Effect::power_loss, Effect::delay};
constexpr std::array kErrors = {Effect::eio,         Effect::enospc,     Effect::estale,
                                Effect::slow_down,   Effect::timeout,    Effect::lost_reply,
                                Effect::lands_later, Effect::key_failure};

bool can_strike(Effect effect, EffectSet possible) {
  if (effect != Effect::error) return (possible | kAnyCall).has(effect);
  return std::ranges::any_of(kErrors, [&](Effect error) { return possible.has(error); });
}

bool matches(const Fault& fault, const Call& call, const Caller& caller) {
  return call.is_named(fault.call) && can_strike(fault.effect, call.effects) &&
         (fault.task.empty() || fault.task == caller.process || caller.is_task(fault.task)) &&
         caller.is_doing(fault.during) && call.path.find(fault.path) != std::string_view::npos;
}

Effect choose_error(EffectSet possible, Choices& choices) {
  std::vector<Effect> errors;
  std::ranges::copy_if(kErrors, std::back_inserter(errors),
                       [&](Effect error) { return possible.has(error); });
  return errors[choices.pick(errors.size(), ChoiceKind::outcome)];
}

}  // namespace

bool Call::is_named(std::string_view word) const {
  if (word.empty()) return group != CallGroup::inside;
  return word == name || (word == "storage" && group == CallGroup::storage) ||
         (word == "collective" && group == CallGroup::collective);
}

bool Caller::is_task(std::string_view name) const {
  constexpr std::string_view kOf = " of ";
  if (!name.starts_with(task)) return false;
  name.remove_prefix(task.size());
  return name.empty() || (name.starts_with(kOf) && name.substr(kOf.size()) == process);
}

bool Caller::is_doing(std::string_view words) const {
  return words.empty() || (activity.starts_with(words) &&
                           (activity.size() == words.size() || activity[words.size()] == ' '));
}

const std::vector<std::string_view>& effect_names() {
  static const std::vector<std::string_view> names = {
      "kill",        "power_loss",  "delay",        "error",       "eio",
      "enospc",      "estale",      "slow_down",    "timeout",     "lost_reply",
      "lands_later", "key_failure", "silly_rename", "short_write", "bit_rot",
      "kill_all",    "sigterm",     "eacces",       "exdev"};
  return names;
}

const std::vector<std::string_view>& profile_names() {
  static const std::vector<std::string_view> names = {"posix", "nfs", "object"};
  return names;
}

const std::vector<std::string_view>& call_names() {
  static const std::vector<std::string_view> names = {
      "storage", "stat",   "list",       "open",     "read",       "create",     "append",
      "write",   "fsync",  "close",      "mkdir",    "rename",     "unlink",     "rmdir",
      "put",     "delete", "collective", "exchange", "all_to_all", "all_gather", "broadcast",
      "wait",    "sleep",  "yield",      kReaddir};
  return names;
}

std::string_view name_of(Effect effect) { return effect_names()[static_cast<int>(effect)]; }
std::string_view name_of(Profile profile) { return profile_names()[static_cast<int>(profile)]; }

FaultPlan::FaultPlan(std::vector<Fault> faults)
    : faults_(std::move(faults)), matches_(faults_.size()), struck_(faults_.size()) {}

std::optional<Effect> FaultPlan::strike(const Call& call, const Caller& caller, Choices& choices) {
  if (stopped_) return std::nullopt;
  if (keeps_calls_) {
    calls_.push_back({call.group, call.effects, std::string(call.name), std::string(caller.process),
                      std::string(caller.task), std::string(caller.activity)});
  }
  std::optional<Effect> effect;
  // Every fault counts the call, so that one's address does not depend on the others.
  for (std::size_t i = 0; i < faults_.size(); ++i) {
    const Fault& fault = faults_[i];
    if (!matches(fault, call, caller)) continue;
    const std::int64_t past_first = ++matches_[i] - fault.nth;
    if (effect || past_first < 0 || past_first >= fault.times) continue;
    struck_[i] = true;
    effect = fault.effect == Effect::error ? choose_error(call.effects, choices) : fault.effect;
  }
  if (!effect) return std::nullopt;
  strikes_.push_back(*effect);
  if (keeps_calls_) addresses_.push_back(address_of_last_call(*effect));
  return effect;
}

Fault FaultPlan::address_of_last_call(Effect effect) const {
  const PastCall& last = calls_.back();
  Fault address{.effect = effect, .task = last.task, .call = last.name, .during = last.activity};
  address.nth = std::ranges::count_if(calls_, [&](const PastCall& past) {
    return matches(address, {past.group, past.name, {}, past.effects},
                   {past.process, past.task, past.activity});
  });
  return address;
}

}  // namespace derail::sim
