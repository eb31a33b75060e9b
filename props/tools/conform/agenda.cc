#include "props/tools/conform/agenda.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "props/tools/conform/loop_features.h"

namespace derail::props::conform {
namespace {

/// Enough for a micro-batch that is neither first nor last.
constexpr int kUsualGas = 3;
/// What one window leaves behind shows in the next, and an optimizer's state in the one after.
constexpr int kWindows = 3;

std::string times(int count, const std::string& ops) {
  std::string all;
  for (; count > 0; --count) all += ops + " ";
  return all;
}

std::string manual_window(int size) {
  return "boundary:off " + times(size - 1, "backward") + "boundary:on backward step";
}

struct Entry {
  Loop loop;
  /// It is run with this probe and with the plainer ones.
  Probe last_probe = Probe::plain;
};

std::vector<Entry> ordinary_loops(const Description& target) {
  const int gas = target.gas.value_or(kUsualGas);
  const int least_gas = target.gas.value_or(1);
  std::vector<Entry> entries;
  const auto add = [&](Probe last_probe, int loop_gas, bool managed, const std::string& window) {
    Loop loop{loop_gas, managed, parse_ops(window, kWindows)};
    // No update follows the last restart, so it could show nothing.
    if (loop.ops.back().kind == OpKind::restart) loop.ops.pop_back();
    // A window of one micro-batch is one batch already.
    if (!features_of(loop).styles.contains("accumulation")) {
      last_probe = std::min(last_probe, Probe::model);
    }
    if (std::ranges::count(entries, loop, &Entry::loop) == 0) {
      entries.push_back({std::move(loop), last_probe});
    }
  };
  if (!target.config || target.config->managed) {
    const std::string unsynchronised =
        times(gas - 1, "backward step") + "no_sync:begin backward no_sync:end ";
    add(Probe::optimizer, gas, true, times(gas, "backward step"));
    // Trainers that accumulate by themselves leave gas at 1, or end an epoch with a short window.
    add(Probe::optimizer, least_gas, true, manual_window(least_gas == kUsualGas ? 2 : kUsualGas));
    add(Probe::model, least_gas, true, times(least_gas, "backward step"));
    add(Probe::plain, gas, true, times(gas, "zero_grad backward step"));
    add(Probe::optimizer, gas, true, manual_window(gas));
    // A driver need not save its optimizer's state.
    add(Probe::model, gas, true, times(gas, "backward step") + "zero_grad restart");
    add(Probe::optimizer, gas, true, unsynchronised + "backward step");
  }
  if (target.config ? !target.config->managed : target.unmanaged) {
    add(Probe::optimizer, gas, false, times(std::max(gas, 2), "backward") + "step");
  }
  return entries;
}

}  // namespace

Agenda::Agenda(const Description& target) {
  const std::vector<Entry> loops = ordinary_loops(target);
  std::multimap<std::size_t, Case> by_cost;
  for (const Probe probe : {Probe::plain, Probe::model, Probe::optimizer}) {
    for (const Words& settings : target.variants_of(probe)) {
      const Words variant = without(settings, target.probe_words(settings));
      const std::size_t place =
          std::ranges::find(target.variants, variant) - target.variants.begin();
      // There are many models and optimizers to a variant, and they would crowd out plain cases.
      const std::size_t cost = (place + 1) * (probe == Probe::plain ? 1 : 4);
      for (std::size_t index = 0; index < loops.size(); ++index) {
        if (probe > loops[index].last_probe) continue;
        by_cost.emplace(cost * (index + 1), Case{loops[index].loop, settings, probe});
      }
    }
  }
  for (auto& [cost, test] : by_cost) cases_.push_back(std::move(test));
}

std::optional<Case> Agenda::next() {
  if (cases_.empty()) return std::nullopt;
  Case test = std::move(cases_.front());
  cases_.pop_front();
  return test;
}

void Agenda::retire(const Case& test) {
  const Words features = features_of(test.loop).all();
  std::erase_if(cases_, [&](const Case& other) {
    return includes(other.settings, test.settings) &&
           (test.probe != Probe::plain || includes(features_of(other.loop).all(), features));
  });
}

void Agenda::drop(const Words& settings) {
  std::erase_if(cases_, [&](const Case& test) { return includes(test.settings, settings); });
}

}  // namespace derail::props::conform
