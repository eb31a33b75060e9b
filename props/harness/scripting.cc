#include "props/harness/scripting.h"

#include <algorithm>
#include <utility>

#include "model/env/error.h"
#include "props/harness/script_json.h"
#include "sim/script/sturdier.h"
#include "sim/script/transcribe.h"

namespace derail::props {
namespace {

using sim::Address;
using sim::Script;

/// Addressing a point takes time linear in the run.
constexpr std::size_t kMostPoints = 20'000;

template <typename T, typename Unused>
void erase_by_index(std::vector<T>& items, const Unused& is_unused) {
  for (std::size_t index = items.size(); index-- > 0;) {
    if (is_unused(index)) items.erase(items.begin() + static_cast<std::ptrdiff_t>(index));
  }
}

class Scripter {
 public:
  Scripter(const Suite& suite, RunOptions options, std::uint64_t budget)
      : suite_(suite), options_(std::move(options)), runs_left_(budget) {
    options_.transcript = true;
  }

  /// False if the script of the failing run does not give its failure.
  bool start(const Scenario& failing) {
    const Outcome original = execute(suite_, failing, options_);
    if (!original.violation) return false;
    invariant_ = original.violation->invariant;
    Scenario whole = failing;
    whole.schedule.reset();
    if (whole.script.empty() && fails(whole)) return keep_start(whole);
    if (original.points.size() > kMostPoints) return false;

    whole.script = sim::transcribe_answers(original.answers);
    if (std::max(whole.script.answers.size(), whole.script.crash_rules.size()) >
        kMostScriptEntries) {
      return false;
    }
    auto holds = sim::transcribe_order(original.points, kMostScriptEntries);
    if (holds) whole.script.holds = std::move(*holds);
    // Which error a fault gives is a choice too.
    if (std::ranges::count(whole.faults, sim::Effect::error, &sim::Fault::effect) > 0) {
      whole.faults = sim::transcribe_strikes(original.points);
    }
    return fails(whole) && keep_start(whole);
  }

  Scenario shrink() {
    address_faults();
    for (bool progress = !best_.script.empty(); progress;) {
      progress = cut([](Scenario& scenario) -> auto& { return scenario.script.holds; });
      progress |= cut([](Scenario& scenario) -> auto& { return scenario.script.answers; });
      progress |= cut([](Scenario& scenario) -> auto& { return scenario.script.crash_rules; });
      progress |= cut([](Scenario& scenario) -> auto& { return scenario.faults; });
      progress |= simplify_workload();
      if (!progress) progress = move_holds();
    }
    address_faults();
    widen_addresses();
    return best_;
  }

 private:
  std::optional<Outcome> fails(const Scenario& candidate, bool instant_calls = false) const {
    RunOptions options = options_;
    options.instant_calls = instant_calls;
    Outcome outcome = execute(suite_, candidate, options);
    if (!outcome.violation || outcome.violation->invariant != invariant_) return std::nullopt;
    return outcome;
  }

  bool keep_start(const Scenario& whole) {
    best_ = whole;
    attempt(whole);
    return true;
  }

  /// Once the failure does not depend on how many calls fit before a timer, it must stay so.
  bool attempt(Scenario candidate) {
    if (runs_left_ < 2) return false;
    --runs_left_;
    std::optional<Outcome> outcome = fails(candidate);
    if (!outcome) return false;
    if (std::ranges::count(outcome->holds, sim::HoldResult::gave_way) > 0) {
      // An `until` that never comes would mislead the reader.
      for (std::size_t i = 0; i < outcome->holds.size(); ++i) {
        if (outcome->holds[i] == sim::HoldResult::gave_way) candidate.script.holds[i].until.reset();
      }
      return attempt(std::move(candidate));
    }
    --runs_left_;
    const std::optional<Outcome> instant = fails(candidate, /*instant_calls=*/true);
    if (ignores_timing_ && !instant) return false;
    ignores_timing_ = instant.has_value();

    const Outcome& other = instant ? *instant : *outcome;
    const auto stopped = [](sim::HoldResult result) { return result >= sim::HoldResult::held; };
    Script& script = candidate.script;
    erase_by_index(script.holds, [&](std::size_t i) {
      return !stopped(outcome->holds[i]) && !stopped(other.holds[i]);
    });
    erase_by_index(script.answers, [&](std::size_t i) {
      return !outcome->answers_used[i] && !other.answers_used[i];
    });
    erase_by_index(script.crash_rules, [&](std::size_t i) {
      return !outcome->crash_rules_used[i] && !other.crash_rules_used[i];
    });
    best_ = std::move(candidate);
    points_ = std::move(outcome->points);
    return true;
  }

  template <typename Change>
  bool attempt_change(const Change& change) {
    Scenario candidate = best_;
    change(candidate);
    return attempt(std::move(candidate));
  }

  /// Cuts ever shorter stretches from one list.
  template <typename ListOf>
  bool cut(const ListOf& list_of) {
    const auto size = [&] { return std::ssize(list_of(best_)); };
    const auto before = size();
    // Pairs are always tried, since two holds often make one needless change of task.
    for (auto length = before; length > 0; length = length == 3 ? 2 : length / 2) {
      for (auto end = size(); end > 0;) {
        const auto start = end - std::min(end, length);
        attempt_change([&](Scenario& fewer) {
          list_of(fewer).erase(list_of(fewer).begin() + start, list_of(fewer).begin() + end);
        });
        end = std::min(length == 2 ? end - 1 : start, size());
      }
    }
    return size() < before;
  }

  /// A script outlasts cuts that a recording did not.
  bool simplify_workload() {
    return std::ranges::any_of(suite_.simpler(best_.workload), [&](const Json& workload) {
      try {
        return attempt_change([&](Scenario& simpler) { simpler.workload = workload; });
      } catch (const UsageError&) {
        return false;  // Not every workload suits every kind of storage.
      }
    });
  }

  bool move_holds() {
    bool progress = false;
    for (std::size_t i = 0; i < best_.script.holds.size(); ++i) {
      for (const sim::Hold& hold : sim::sturdier_holds(points_, best_.script.holds[i])) {
        if (!attempt_change([&](Scenario& moved) { moved.script.holds[i] = hold; })) continue;
        progress = true;
        break;
      }
    }
    return progress;
  }

  void address_faults() {
    if (points_.size() > kMostPoints) return;
    std::vector<sim::Fault> faults = sim::transcribe_strikes(points_);
    if (faults.size() != best_.faults.size() || faults == best_.faults) return;
    attempt_change([&](Scenario& addressed) { addressed.faults = std::move(faults); });
  }

  /// "Every listing" is easier to read than "the third of the pruner's", and lasts longer.
  void widen_addresses() {
    const auto widen = [&](auto list, auto address) {
      const auto at = [&](Scenario& scenario, std::size_t i) -> Address& {
        return (scenario.script.*list)[i].*address;
      };
      const auto size = [&] { return (best_.script.*list).size(); };
      for (std::size_t i = 0; i < size(); ++i) {
        if (!attempt_change([&](Scenario& wider) { at(wider, i).nth = Address::kEvery; })) continue;
        for (const auto field : {&Address::path, &Address::call, &Address::during}) {
          if (i >= size() || at(best_, i).task.empty()) break;
          attempt_change([&](Scenario& wider) { (at(wider, i).*field).clear(); });
        }
      }
    };
    widen(&Script::answers, &sim::Answer::at);
    widen(&Script::crash_rules, &sim::CrashRule::change);
    for (std::size_t i = 0; i < best_.script.answers.size(); ++i) {
      attempt_change([&](Scenario& wider) { wider.script.answers[i].at = sim::Answer().at; });
    }
    for (std::size_t i = 0; i < best_.script.crash_rules.size(); ++i) {
      attempt_change(
          [&](Scenario& wider) { wider.script.crash_rules[i].power_loss = Address::kEvery; });
    }
  }

  const Suite& suite_;
  RunOptions options_;
  std::uint64_t runs_left_;
  std::string invariant_;
  bool ignores_timing_ = false;
  Scenario best_;
  std::vector<sim::Point> points_;
};

}  // namespace

Scenario with_script(const Suite& suite, const Scenario& failing, const RunOptions& options,
                     std::uint64_t budget_runs) {
  Scripter scripter(suite, options, budget_runs);
  return scripter.start(failing) ? scripter.shrink() : failing;
}

}  // namespace derail::props
