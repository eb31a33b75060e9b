#include "props/suites/checkpoint/removal.h"

#include <fmt/format.h>

#include <algorithm>

#include "props/suites/checkpoint/invariants.h"

namespace derail::props {
namespace {

using States = std::span<const History::State>;

/// Whether `question` has the answer yes in every state of the directory that held `removed`,
/// paired with every one of `files`.
template <typename Question>
bool always(const RetentionPolicy& policy, States states, const std::vector<const EvalFile*>& files,
            const Commit& removed, const Question& question) {
  for (const History::State& state : states) {
    const auto commit = std::ranges::find(state.commits, removed.step, &Commit::step);
    if (commit == state.commits.end()) continue;
    for (const EvalFile* file : files) {
      if (question(Oracle{policy, state.commits, *file}, *commit) != Answer::yes) return false;
    }
  }
  return true;
}

Answer is_needed(const Oracle& oracle, const Commit& commit) {
  return std::max(oracle.is_unsure(), oracle.is_kept_for_evals(commit));
}

}  // namespace

void check_removal(Run& run, History& history, const RetentionPolicy& policy, const Commit& removed,
                   Moment pass_began, bool eval_lines_dropped) {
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

  std::vector<const EvalFile*> files;
  for (const History::State& state : states) {
    if (files.empty() || files.back() != state.evals.get()) files.push_back(state.evals.get());
  }
  if (oracle.reads_evals()) {
    const auto unsure = [](const Oracle& then, const Commit&) { return then.is_unsure(); };
    run.check(kUnsurePassDeletesNothing, !always(policy, states, files, removed, unsure), [&] {
      return fmt::format("{}, though the eval file {}", deletion(),
                         oracle.lacks_metric() ? "lacks the metric" : "ends in a live tear");
    });
    run.check(kBestIsKept, !always(policy, states, files, removed, is_needed), [&] {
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
  // Nobody can tell that lines which a failed fsync dropped are not durable.
  if (!oracle.reads_evals() || eval_lines_dropped) return;
  const std::string durable_text =
      bytes_of(*disk.after_power_loss(), history.eval_path()).value_or("");
  const EvalFile durable_file = before.evals->followed_by(durable_text, history.tick());
  std::erase_if(files, [&](const EvalFile* file) { return !durable_text.starts_with(file->text); });
  files.push_back(&durable_file);
  const auto kept = [](const Oracle& then, const Commit& commit) {
    return then.is_kept_for_evals(commit);
  };
  run.check(kPruneReliesOnDurable, !always(policy, states, files, removed, kept), [&] {
    return fmt::format("{}, on the strength of eval lines that are not durable{}", deletion(),
                       history.not_synced());
  });
}

}  // namespace derail::props
