#include "props/suites/checkpoint/lookups.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "props/suites/checkpoint/invariants.h"

namespace derail::props::checkpoint {
namespace {

std::string answer_of(std::optional<Step> step) {
  return step ? fmt::format("step {}", *step) : "nothing";
}

std::optional<Step> step_of(const std::optional<CheckpointInfo>& answer) {
  return answer ? std::optional(answer->step) : std::nullopt;
}

}  // namespace

std::span<const History::State> Lookup::states() const {
  const Duration lifetime = run_.world().disk().cache_lifetime(machine_);
  const History& history = watcher_.history();
  return lifetime == Duration() ? history.states_since(began_)
                                : history.states_since(began_, began_time_ - lifetime);
}

const Commit* Lookup::commit_of(const std::optional<CheckpointInfo>& answer) const {
  if (!answer) return nullptr;
  const History& history = watcher_.history();
  return history.commit_of(history.save_named(save_name_of(*answer)));
}

bool Lookup::is_last(const History::State& state, const Commit& commit,
                     std::optional<Step> step) const {
  return state.saves.contains(commit.save) &&
         std::ranges::none_of(state.saves, [&](SaveNumber save) {
           const Commit& other = *watcher_.history().commit_of(save);
           return other.step == step.value_or(other.step) && commit.name < other.name;
         });
}

bool Lookup::is_latest(const History::State& state,
                       const std::optional<CheckpointInfo>& answer) const {
  if (!answer) return state.saves.empty();
  const Commit* commit = commit_of(answer);
  return commit != nullptr && is_last(state, *commit, std::nullopt);
}

Answer Lookup::is_best(const History::State& state, const EvalFile& evals,
                       const std::optional<CheckpointInfo>& answer) const {
  const Oracle oracle{watcher_.policy(), state.commits, evals};
  const Commit* given = commit_of(answer);
  Answer by_result = Answer::no;
  Answer for_want_of_results = is_latest(state, answer) ? Answer::yes : Answer::no;
  for (const Commit& commit : state.commits) {
    if (given != nullptr && given->step == commit.step && is_last(state, *given, commit.step)) {
      by_result = oracle.is_best(commit, 1);
    }
    const Answer has_result = oracle.is_best(commit, std::ssize(state.commits));
    if (has_result == Answer::no) continue;
    for_want_of_results =
        std::min(for_want_of_results, has_result == Answer::yes ? Answer::no : Answer::either);
  }
  return std::max(by_result, for_want_of_results);
}

std::string Lookup::explain(std::string_view call, const std::optional<CheckpointInfo>& answer,
                            std::string_view superlative) const {
  std::vector<std::string> held;
  for (const History::State& state : states()) {
    std::string steps = steps_of(state.commits);
    if (held.empty() || held.back() != steps) held.push_back(std::move(steps));
  }
  const std::string wrong =
      answer ? fmt::format("step {} with sequence number {}, which was at no moment the {}",
                           answer->step, answer->sequence, superlative)
             : "nothing, though there was always a checkpoint";
  return fmt::format("{} gives {}\nthe directory held {}", call, wrong, fmt::join(held, ", then "));
}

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

bool Lookup::always_had(Step step) const {
  return std::ranges::all_of(states(), [&](const History::State& state) {
    return std::ranges::count(state.commits, step, &Commit::step) > 0;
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

void Lookup::check_latest(std::string_view call,
                          const std::optional<CheckpointInfo>& answer) const {
  if (answer && !check_whole(call, answer->step)) return;
  check_not_outdated(call, step_of(answer));
  if (watcher_.history().has_rot()) return;
  const bool was_true = std::ranges::any_of(
      states(), [&](const History::State& state) { return is_latest(state, answer); });
  run_.check(kLookupsAreRight, was_true, [&] { return explain(call, answer, "latest"); });
}

void Lookup::check_of_step(std::string_view call, const CheckpointInfo& answer) const {
  if (watcher_.history().has_rot()) return;
  const Commit* commit = commit_of(answer);
  const bool was_true =
      commit != nullptr && std::ranges::any_of(states(), [&](const History::State& state) {
        return is_last(state, *commit, answer.step);
      });
  run_.check(kLookupsAreRight, was_true,
             [&] { return explain(call, answer, "latest save of its step"); });
}

void Lookup::check_not_outdated(std::string_view call, std::optional<Step> step) const {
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

// No reader can see the directory and the eval file at once, so the two may be of different
// moments.
void Lookup::check_best(const std::optional<CheckpointInfo>& answer) const {
  if (answer && !check_whole("best_checkpoint", answer->step)) return;
  if (watcher_.history().has_rot()) return;
  if (!saw_changes()) check_best_at_rest(step_of(answer));
  Answer was_true = Answer::no;
  const EvalFile* last_file = nullptr;
  for (const History::State& of_file : states()) {
    if (std::exchange(last_file, of_file.evals.get()) == of_file.evals.get()) continue;
    for (const History::State& state : states()) {
      if (was_true != Answer::yes)
        was_true = std::max(was_true, is_best(state, *last_file, answer));
    }
  }
  run_.excuse(Excuse::either_best, was_true == Answer::either);
  run_.check(kLookupsAreRight, was_true != Answer::no,
             [&] { return explain("best_checkpoint", answer, "best"); });
}

void Lookup::check_best_at_rest(std::optional<Step> step) const {
  const History::State& state = watcher_.history().current();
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
  if (!has_result) check_not_outdated("best_checkpoint, with no usable result,", step);
}

}  // namespace derail::props::checkpoint
