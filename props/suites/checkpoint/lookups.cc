#include "props/suites/checkpoint/lookups.h"

#include <fmt/format.h>

#include <algorithm>

#include "props/suites/checkpoint/invariants.h"

namespace derail::props::checkpoint {
namespace {

std::string answer_of(std::optional<Step> step) {
  return step ? fmt::format("step {}", *step) : "nothing";
}

}  // namespace

std::vector<Commit> Lookup::commits_of(Step step) const {
  std::vector<Commit> commits;
  for (const History::State& state : watcher_.history().states_since(began_)) {
    std::ranges::copy_if(state.commits, std::back_inserter(commits),
                         [&](const Commit& commit) { return commit.step == step; });
  }
  return commits;
}

bool Lookup::stayed(std::optional<Step> step) const {
  return std::ranges::any_of(commits_throughout(), [&](const Commit& commit) {
    return step.value_or(commit.step) == commit.step;
  });
}

bool Lookup::saw_changes() const { return watcher_.history().states_since(began_).size() > 1; }

bool Lookup::saw_no_metric() const {
  return std::ranges::any_of(watcher_.history().states_since(began_), [&](const auto& state) {
    return Oracle{watcher_.policy(), state.commits, *state.evals}.lacks_metric();
  });
}

bool Lookup::check_whole(std::string_view call, Step step) const {
  if (watcher_.history().has_rot()) return !commits_of(step).empty();
  return run_.check(kNoPartialCheckpoint, !commits_of(step).empty(), [&] {
    return fmt::format("{} gives step {}, but the whole checkpoints are {}", call, step,
                       steps_of(watcher_.history().current().commits));
  });
}

void Lookup::check_latest(std::string_view call, std::optional<Step> step) const {
  if (step && !check_whole(call, *step)) return;
  const std::vector<Commit> answers = step ? commits_of(*step) : std::vector<Commit>();
  const auto reaches = [&](const Commit& least) {
    return std::ranges::any_of(answers,
                               [&](const Commit& answer) { return !surely_before(answer, least); });
  };
  for (const Commit& commit : commits_throughout()) {
    run_.check(kLookupsAreRight, reaches(commit), [&] {
      return fmt::format("{} gives {}, but step {} was committed later, and is whole", call,
                         answer_of(step), commit.step);
    });
  }
  if (watcher_.history().has_rot()) return;
  for (const Commit& promised : promises_) {
    run_.check(kLastCheckpointSurvives, reaches(promised), [&] {
      return fmt::format("expected step {} or a later save; {} gives {}", promised.step, call,
                         answer_of(step));
    });
  }
}

void Lookup::check_nothing_to_restore() const {
  History& history = watcher_.history();
  // Without bit rot, check_latest asks for more.
  if (!history.has_rot()) return;
  for (const Commit& promised : promises_) {
    run_.check(kRestoreIsExact, !history.has_manifest_of(promised.save), [&] {
      return fmt::format("restore() gives nothing and no error, though step {} is there, damaged",
                         promised.step);
    });
  }
}

void Lookup::check_best(std::optional<Step> step) const {
  const History& history = watcher_.history();
  if (step && !check_whole("best_checkpoint", *step)) return;
  if (history.has_rot() || saw_changes()) return;
  const History::State& state = history.current();
  const Oracle oracle{watcher_.policy(), state.commits, *state.evals};
  bool has_result = false;
  for (const Commit& commit : state.commits) {
    const Answer is_best = oracle.is_best(commit, 1);
    has_result |= is_best != Answer::no;
    run_.excuse(Excuse::either_best, is_best == Answer::either);
    run_.check(kLookupsAreRight, is_best != Answer::yes || step == commit.step, [&] {
      return fmt::format("best_checkpoint gives {}, but step {} has the best result",
                         answer_of(step), commit.step);
    });
  }
  if (!has_result) check_latest("best_checkpoint, with no usable result,", step);
}

}  // namespace derail::props::checkpoint
