#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <map>

#include "model/env/hash.h"
#include "props/suites/checkpoint/generate.h"
#include "props/suites/checkpoint/suite.h"
#include "sim/strategy/split_mix.h"

namespace derail::props {
namespace checkpoint {
namespace {

constexpr std::size_t kMostTargets = 24;
constexpr std::size_t kMostFaults = 6;

/// An event that names a checkpoint, or a save of it.
struct Touch {
  const sim::Event* event = nullptr;
  Step step = 0;
  /// The event's text from the name that holds the step, which leaves out the model directory.
  std::string_view rest;

  bool is_fault() const { return event->kind == sim::EventKind::fault; }
  std::string_view first_word() const {
    return std::string_view(event->text).substr(0, event->text.find(' '));
  }
  /// Of a call. That of a rename is the old one.
  std::string_view path_from_step() const { return rest.substr(0, rest.find_first_of(" :")); }
};

std::vector<Touch> touches_among(std::span<const sim::Event> events) {
  std::vector<Touch> touches;
  for (const sim::Event& event : events) {
    if (event.kind != sim::EventKind::call && event.kind != sim::EventKind::fault) continue;
    const std::string_view text = event.text;
    for (const std::string_view name :
         {"/.derail-saving-", "/.derail-fenced-", "/model.ckpt-", "/.derail-retired-"}) {
      const std::size_t at = text.find(name);
      if (at == std::string_view::npos) continue;
      Touch& touch = touches.emplace_back(&event, 0, text.substr(at));
      std::from_chars(text.begin() + at + name.size(), text.end(), touch.step);
      break;
    }
  }
  return touches;
}

/// The same for touches that differ only in steps, ranks, sizes and the names of saves.
Feature kind_of(const Touch& touch) {
  std::string kind = touch.event->lane.starts_with("rank") ? "rank" : touch.event->lane;
  kind += touch.first_word();
  std::string word;
  for (const char sign : touch.rest.substr(0, touch.rest.find(" to "))) {
    if (std::isalnum(static_cast<unsigned char>(sign)) != 0) {
      word += sign;
      continue;
    }
    if (word.find_first_of("0123456789") == std::string::npos) kind += word;
    word.clear();
    // What follows says how many bytes or entries there were.
    if (sign == ':') break;
  }
  if (word.find_first_of("0123456789") == std::string::npos) kind += word;
  return hash_bytes(kind);
}

/// Each two touches of one step that follow each other, if two tasks made them or one is a fault.
std::vector<Feature> racing_pairs(std::span<const sim::Event> events) {
  std::vector<Feature> pairs;
  std::map<Step, Touch> latest;
  for (const Touch& touch : touches_among(events)) {
    Touch& before = latest.try_emplace(touch.step, touch).first->second;
    if (before.event->lane != touch.event->lane || before.is_fault() || touch.is_fault()) {
      pairs.push_back(sim::mix_seeds(kind_of(before), kind_of(touch)));
    }
    before = touch;
  }
  return pairs;
}

bool is_worth_a_fault(const Touch& touch) {
  constexpr std::array<std::string_view, 8> kCalls{"put",    "delete", "rename", "mkdir",
                                                   "unlink", "rmdir",  "fsync",  "list"};
  return !touch.is_fault() && std::ranges::count(kCalls, touch.first_word()) > 0;
}

/// Spread over the run. If a fault struck a checkpoint, over the later calls on that one, since
/// guards against rare races come into play only when several things go wrong with one.
std::vector<sim::Fault> targets_among(std::span<const sim::Event> events) {
  const std::vector<Touch> touches = touches_among(events);
  const auto fault = std::ranges::find_if(touches, &Touch::is_fault);
  std::vector<sim::Fault> all;
  std::vector<sim::Fault> after_fault;
  for (auto touch = touches.begin(); touch != touches.end(); ++touch) {
    if (!is_worth_a_fault(*touch)) continue;
    sim::Fault target{.task = touch->event->lane,
                      .call = std::string(touch->first_word()),
                      .path = std::string(touch->path_from_step())};
    target.nth += std::ranges::count_if(all, [&](const sim::Fault& earlier) {
      return earlier.task == target.task && earlier.call == target.call &&
             earlier.path.starts_with(target.path);
    });
    all.push_back(target);
    if (touch > fault && touch->step == fault->step) after_fault.push_back(target);
  }
  const std::vector<sim::Fault>& pool = after_fault.empty() ? all : after_fault;
  std::vector<sim::Fault> targets;
  const std::size_t count = std::min(pool.size(), kMostTargets);
  for (std::size_t index = 0; index < count; ++index) {
    targets.push_back(pool[index * pool.size() / count]);
  }
  return targets;
}

void mutate(Draw& draw, Scenario& scenario, const std::vector<sim::Fault>& targets) {
  std::vector<sim::Fault>& faults = scenario.faults;
  if (targets.empty() || draw.chance(0.25)) {
    Workload workload = read_workload({scenario.workload, "workload"});
    redraw_last_ops(draw, workload);
    scenario.workload = to_json(workload);
    return;
  }
  if (faults.size() >= kMostFaults) {
    faults.erase(faults.begin() + draw.between(0, std::ssize(faults) - 1));
  }
  faults.push_back(draw_fault_at(draw, draw.one_of(targets), scenario.storage));
}

}  // namespace
}  // namespace checkpoint

const Guide& checkpoint_guide() {
  static const Guide guide{checkpoint::racing_pairs, checkpoint::targets_among, checkpoint::mutate};
  return guide;
}

}  // namespace derail::props
