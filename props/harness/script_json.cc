#include "props/harness/script_json.h"

#include <string>
#include <string_view>
#include <vector>

namespace derail::props {
namespace {

using sim::Address;
using Names = std::vector<std::string_view>;

constexpr std::int64_t kLargestNth = std::int64_t{1} << 53;

/// Indexed by Fate::Kind.
const Names& fate_names() {
  static const Names names = {"kept", "lost", "torn", "zero_filled"};
  return names;
}

bool is_partial(const sim::Fate& fate) { return fate.kind >= sim::Fate::torn; }

/// `points` are what "call" may be besides a call, and `other_keys` what may stand beside these.
Address read_address(const JsonView& view, std::int64_t default_nth, const Names& points,
                     Names other_keys) {
  other_keys.insert(other_keys.begin(), {"task", "during", "call", "path", "nth"});
  view.allow_only(other_keys);
  if (const auto call = view.find("call")) {
    Names calls = sim::call_names();
    calls.insert(calls.end(), points.begin(), points.end());
    call->one_of(calls);
  }
  return {view.string_or("task", ""), view.string_or("during", ""), view.string_or("call", ""),
          view.string_or("path", ""), view.integer_or("nth", default_nth, 1, kLargestNth)};
}

sim::Hold read_hold(const JsonView& view) {
  const Names points = {sim::kLock, sim::kWake, sim::kLand, sim::kReturn};
  const auto read_point = [&](const JsonView& place, const Names& other_keys) {
    Address address = read_address(place, 1, points, other_keys);
    if (address == Address())
      place.fail("it does not say at which point. Give a task, during, call or path.");
    return address;
  };
  sim::Hold hold{read_point(view, {"until"})};
  if (hold.before.call == sim::kReturn) {
    view["call"].fail(R"(nothing can be held at "return", which is only for "until")");
  }
  if (const auto until = view.find("until")) hold.until = read_point(*until, {});
  return hold;
}

sim::Answer read_answer(const JsonView& view) {
  Address at = read_address(view, Address::kEvery, {}, {"choice", "value"});
  Names names;
  for (const sim::QuestionInfo& info : sim::questions()) names.push_back(info.name);
  const auto question = static_cast<sim::Question>(view["choice"].one_of(names));
  const sim::QuestionInfo& info = sim::info_of(question);
  const JsonView value = view["value"];
  return {question, info.is_yes_or_no() ? value.boolean() : value.integer(info.least, info.most),
          std::move(at)};
}

sim::CrashRule read_crash_rule(const JsonView& view) {
  view.allow_only({"change", "path", "nth", "power_loss", "fate", "kept_bytes"});
  if (const auto change = view.find("change")) {
    change->one_of({"create", "remove", "rename", "write", "truncate"});
  }
  sim::CrashRule rule{{.call = view.string_or("change", ""),
                       .path = view.string_or("path", ""),
                       .nth = view.integer_or("nth", Address::kEvery, 1, kLargestNth)},
                      {static_cast<sim::Fate::Kind>(view["fate"].one_of(fate_names()))},
                      view.integer_or("power_loss", Address::kEvery, 1, kLargestNth)};
  if (is_partial(rule.fate)) {
    if (rule.change.call != "write") view["fate"].fail(R"(it needs "change": "write")");
    rule.fate.kept_bytes = view["kept_bytes"].integer(0, kLargestNth);
  } else if (const auto bytes = view.find("kept_bytes")) {
    bytes->fail(R"(only a write that is "torn" or "zero_filled" keeps some of its bytes)");
  }
  return rule;
}

template <typename Read>
auto read_list(const JsonView& scenario, std::string_view key, const Read& read) {
  std::vector<decltype(read(scenario))> entries;
  if (const auto list = scenario.find(key)) {
    for (const JsonView& item : list->items(kMostScriptEntries)) entries.push_back(read(item));
  }
  return entries;
}

}  // namespace

Json address_to_json(const Address& address, std::int64_t default_nth, const char* call_key) {
  Json json = Json::object();
  if (!address.task.empty()) json["task"] = address.task;
  if (!address.during.empty()) json["during"] = address.during;
  if (!address.call.empty()) json[call_key] = address.call;
  if (!address.path.empty()) json["path"] = address.path;
  if (address.nth != default_nth) json["nth"] = address.nth;
  return json;
}

void add_script(Json& scenario, const sim::Script& script) {
  for (const auto& [before, until] : script.holds) {
    Json json = address_to_json(before, 1);
    if (until) json["until"] = address_to_json(*until, 1);
    scenario["holds"].push_back(std::move(json));
  }
  for (const auto& [question, value, at] : script.answers) {
    const sim::QuestionInfo& info = sim::info_of(question);
    Json json = address_to_json(at, Address::kEvery);
    json["choice"] = info.name;
    json["value"] = info.is_yes_or_no() ? Json(value != 0) : Json(value);
    scenario["choices"].push_back(std::move(json));
  }
  for (const auto& [change, fate, power_loss] : script.crash_rules) {
    Json json = address_to_json(change, Address::kEvery, "change");
    if (power_loss != Address::kEvery) json["power_loss"] = power_loss;
    json["fate"] = fate_names()[fate.kind];
    if (is_partial(fate)) json["kept_bytes"] = fate.kept_bytes;
    scenario["unsynced"].push_back(std::move(json));
  }
}

sim::Script read_script(const JsonView& scenario) {
  return {read_list(scenario, "holds", read_hold), read_list(scenario, "choices", read_answer),
          read_list(scenario, "unsynced", read_crash_rule)};
}

}  // namespace derail::props
