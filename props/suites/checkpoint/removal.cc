#include "props/suites/checkpoint/removal.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "props/suites/checkpoint/invariants.h"

namespace derail::props {
namespace {

using States = std::span<const History::State>;

/// The least answer to a question about a commit, over all that a pass may have seen.
struct Least {
  Answer answer = Answer::yes;
  Excuse doubt = Excuse::either_tear;
};

/// `read` says what the pass takes from the eval file of a state.
template <typename Question, typename Read>
Least least_answer(const RetentionPolicy& policy, States states, Step step,
                   const Question& question, const Read& read) {
  Least least;
  // The latest first, since it is the likeliest to say no.
  for (auto state = states.rbegin(); state != states.rend(); ++state) {
    const auto commit = std::ranges::find(state->commits, step, &Commit::step);
    if (commit == state->commits.end()) continue;
    const EvalFile* last_file = nullptr;
    for (auto later = state.base() - 1; later != states.end(); ++later) {
      const EvalFile* file = read(*later);
      if (std::exchange(last_file, file) == file) continue;
      const Oracle oracle{policy, state->commits, *file};
      const Answer answer = question(oracle, *commit);
      if (answer == Answer::no) return {answer};
      if (answer < least.answer) least = {answer, oracle.doubt_about(*commit)};
    }
  }
  return least;
}

Answer is_unsure(const Oracle& oracle, const Commit& /*commit*/) { return oracle.is_unsure(); }

Answer must_stay(const Oracle& oracle, const Commit& commit) {
  if (oracle.is_recent(commit) == Answer::yes) return Answer::yes;
  return std::max(oracle.is_unsure(), oracle.is_kept_for_evals(commit));
}

}  // namespace

void check_removal(Run& run, History& history, const RetentionPolicy& policy, const Commit& removed,
                   Moment pass_began, bool misses_dropped_lines) {
  States states = history.states_since(pass_began);
  states = states.first(states.size() - 1);
  const History::State& before = states.back();
  const Oracle oracle{policy, before.commits, *before.evals};
  const auto deletion = [&] {
    return fmt::format("step {} was deleted from {}", removed.step, steps_of(before.commits));
  };
  run.check(kRecentAreKept, oracle.is_recent(removed) != Answer::yes, [&] {
    return fmt::format("{} (oldest first), with keep_checkpoint_max {}{}", deletion(),
                       policy.keep_checkpoint_max,
                       policy.keep_every_steps == 0
                           ? ""
                           : fmt::format(" and keep_every_steps {}", policy.keep_every_steps));
  });

  if (oracle.reads_evals()) {
    const auto as_it_was = [](const History::State& state) { return state.evals.get(); };
    const Least unsure = least_answer(policy, states, removed.step, is_unsure, as_it_was);
    run.check(kUnsurePassDeletesNothing, unsure.answer != Answer::yes, [&] {
      return fmt::format("{}, though the eval file {}", deletion(),
                         oracle.lacks_metric() ? "lacks the metric" : "ends in a live tear");
    });
    const Least needed = least_answer(policy, states, removed.step, must_stay, as_it_was);
    run.excuse(needed.doubt, needed.answer == Answer::either);
    run.check(kBestIsKept, needed.answer != Answer::yes, [&] {
      return fmt::format("{}, though it {}", deletion(),
                         oracle.is_best(removed, policy.keep_best) == Answer::yes
                             ? "is among the best"
                             : "awaits its eval");
    });
  }

  const sim::Disk& disk = run.world().disk();
  if (disk.all_durable()) return;
  const std::vector<Commit> durable = history.commits_after_loss();
  const bool enough = Oracle{policy, durable, *before.evals}.is_recent(removed) != Answer::yes;
  run.check(kPruneReliesOnDurable, enough, [&] {
    return fmt::format("{}, while only {} were durable{}", deletion(), steps_of(durable),
                       history.not_synced());
  });
  if (!oracle.reads_evals()) return;
  if (run.excuse(Excuse::fsync_lost_data, misses_dropped_lines)) return;
  const EvalFile durable_file = history.evals_after_loss();
  // What a power loss would leave of the lines of one state. A pass does not answer for later ones.
  std::map<std::size_t, EvalFile> durable_up_to;
  const auto as_is_durable = [&](const History::State& state) -> const EvalFile* {
    const std::string& text = state.evals->text;
    if (durable_file.text.starts_with(text)) return state.evals.get();
    if (durable_file.text.size() <= text.size()) return &durable_file;
    const auto [cut, is_new] = durable_up_to.try_emplace(text.size());
    if (is_new)
      cut->second =
          durable_file.followed_by(durable_file.text.substr(0, text.size()), pass_began, true);
    return &cut->second;
  };
  // Lines that are written again after a failed fsync cannot get their places back.
  const auto is_kept_then = [&](Oracle then, const Commit& commit) {
    const Answer in_order = then.is_kept(commit);
    then.ignores_order = history.has_dropped_eval_lines();
    const Answer answer = std::min(in_order, then.is_kept(commit));
    run.excuse(Excuse::fsync_lost_data, answer != in_order);
    return answer;
  };
  const Least kept = least_answer(policy, states, removed.step, is_kept_then, as_is_durable);
  run.check(kPruneReliesOnDurable, kept.answer != Answer::yes, [&] {
    return fmt::format("{}, on the strength of eval lines that are not durable{}", deletion(),
                       history.not_synced());
  });
}

}  // namespace derail::props
