#include "props/tools/run/checks/gradients/divergence.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace derail::props::job {
namespace {

/// A parameter's weights on one rank, by the update after which it has them. With `true` they are
/// the model's at the next backward, and else the optimizer's own.
using History = std::map<std::pair<std::int64_t, bool>, const Sketch*>;

History history_of(const RankLog& rank, const std::string& name) {
  History history;
  for (const Backward& backward : rank.gradients.backwards) {
    const auto found = backward.weights.find(name);
    if (found != backward.weights.end()) {
      history.try_emplace({backward.update - 1, true}, &found->second);
    }
  }
  for (const Application& step : rank.gradients.applications) {
    if (step.weights.contains(name)) history[{step.update, false}] = &step.weights.at(name);
  }
  return history;
}

struct Parting {
  std::int64_t update = 0;
  std::string name;
  int one = 0;
  int other = 0;
  double last_gap = 0;
};

Difference divergence(std::string text, std::string advice) {
  return {.cause = &kRanksDiverge, .text = std::move(text), .advice = std::move(advice)};
}

std::optional<Parting> parting_of(const RankLogs& ranks, const std::string& name, int one,
                                  int other) {
  const History theirs = history_of(ranks[other], name);
  std::optional<Parting> parting;
  // In updates: how long they have been apart, and the longest that they were and then met again.
  std::int64_t apart_for = 0;
  std::int64_t longest_mended = -1;
  for (const auto& [time, own] : history_of(ranks[one], name)) {
    const auto twin = theirs.find(time);
    if (twin == theirs.end() || (own->known & twin->second->known).none()) continue;
    const double gap = gap_between(*own, *twin->second);
    if (parting && gap == 0) {
      longest_mended = std::max(longest_mended, time.first - parting->update);
      parting.reset();
    }
    if (!parting && gap > kEqualSketches) parting = {time.first, name, one, other};
    if (!parting || !(gap > 0)) continue;
    parting->last_gap = gap;
    apart_for = time.first - parting->update;
  }
  // A job that averages its copies now and then may end between two such times.
  return apart_for > longest_mended ? parting : std::nullopt;
}

/// With the advice that follows from it.
std::pair<std::string, std::string> reason_for(const RankLogs& ranks, const Parting& parting) {
  const std::string& name = parting.name;
  for (std::int64_t update = 1; update <= parting.update; ++update) {
    const auto own = steps_with(ranks[parting.one], update, name);
    const auto theirs = steps_with(ranks[parting.other], update, name);
    if (own.empty() || theirs.empty()) continue;
    const double gap = gap_between(own[0]->gradients.at(name), theirs[0]->gradients.at(name));
    if (gap > kEqualSketches) {
      return {fmt::format("in update {} they apply gradients that are {:.3g}% apart   {}", update,
                          100 * gap, own[0]->place),
              ""};
    }
    if (own[0]->rates.at(name) != theirs[0]->rates.at(name)) {
      return {fmt::format("in update {} their learning rates are {:g} and {:g}   {}", update,
                          own[0]->rates.at(name), theirs[0]->rates.at(name), own[0]->place),
              "Change the learning rate on every rank alike."};
    }
  }
  return {
      "they apply the same gradients at the same rate, so either their optimizers differ, or "
      "something else changes one rank's weights",
      "Give every rank the same optimizer, and make each change to the weights on all of them."};
}

std::optional<Difference> find_parting(const RankLogs& ranks,
                                       const std::vector<SharedParameter>& parameters) {
  std::optional<Parting> first;
  std::vector<std::string> names;
  for (const auto& [name, group] : parameters) {
    if (!update_together(ranks, group)) continue;
    // Each rank against the first that has the same shard.
    for (const int other : group) {
      const int one = *std::ranges::find_if(group, [&](int rank) {
        return first_weights(ranks[rank], name)->known == first_weights(ranks[other], name)->known;
      });
      const auto parting = one == other ? std::nullopt : parting_of(ranks, name, one, other);
      if (!parting) continue;
      if (names.empty() || names.back() != name) names.push_back(name);
      if (!first || parting->update < first->update) first = parting;
    }
  }
  if (!first) return std::nullopt;
  const auto [reason, advice] = reason_for(ranks, *first);
  return divergence(fmt::format("ranks {} and {} have different copies of {} after update {}\n"
                                "{}\n"
                                "this happens to {}; the copies of the first end {:.3g}% apart",
                                first->one, first->other, some_names({first->name}), first->update,
                                reason, some_names(names), 100 * first->last_gap),
                    advice);
}

/// Whether the update is known to have nothing of that rank's backwards.
bool lacks_rank(const Reach& reach, int rank) {
  const auto is_absent = [](const Share& share) {
    return share.kind == Share::Kind::known && share.weight == 0;
  };
  return !reach.window[rank].empty() && std::ranges::all_of(reach.window[rank], is_absent);
}

/// Whether the loser's copy, which had moved otherwise, is the winner's at its next backward.
bool is_overwritten(const RankLog& winner, const RankLog& loser, const Reach& reach) {
  const auto theirs = steps_with(winner, reach.update, reach.name);
  const auto own = steps_with(loser, reach.update, reach.name);
  const auto next =
      std::ranges::find(loser.gradients.backwards, reach.update + 1, &Backward::update);
  if (theirs.empty() || own.empty() || next == loser.gradients.backwards.end() ||
      !next->weights.contains(reach.name)) {
    return false;
  }
  const Sketch& kept = theirs.back()->weights.at(reach.name);
  return gap_between(own.back()->weights.at(reach.name), kept) > 0 &&
         gap_between(next->weights.at(reach.name), kept) == 0;
}

std::optional<Difference> find_work_thrown_away(const RankLogs& ranks,
                                                const std::vector<Reach>& reaches) {
  for (const Reach& reach : reaches) {
    for (int loser = 0; reach.on_rank && loser < std::ssize(reach.window); ++loser) {
      if (!lacks_rank(reach, loser) || !is_overwritten(ranks[*reach.on_rank], ranks[loser], reach))
        continue;
      return divergence(
          fmt::format("ranks {0} and {1} each apply only their own gradient to {2}   {3}\nafter "
                      "update {4}, rank {1}'s copy is overwritten with rank {0}'s, so its work is "
                      "lost",
                      *reach.on_rank, loser, some_names({reach.name}), reach.place, reach.update),
          "Call the model through its wrapper, so that the gradients are averaged. If the ranks "
          "are meant to train apart, average their weights, and do not broadcast one rank's.");
    }
  }
  return std::nullopt;
}

std::optional<Difference> find_idle_rank(const RankLogs& ranks,
                                         const std::vector<SharedParameter>& parameters) {
  for (const auto& [name, group] : parameters) {
    const auto is_idle = [&](int rank) { return ranks[rank].gradients.applications.empty(); };
    const auto idle = std::ranges::find_if(group, is_idle);
    const auto busy = std::ranges::find_if_not(group, is_idle);
    if (idle == group.end() || busy == group.end()) continue;
    const auto moves = [&](int rank) {
      const Sketch& first = *first_weights(ranks[rank], name);
      return std::ranges::any_of(ranks[rank].gradients.backwards, [&](const Backward& backward) {
        return backward.weights.contains(name) && gap_between(first, backward.weights.at(name)) > 0;
      });
    };
    if (!moves(*busy) || moves(*idle)) continue;
    return divergence(
        fmt::format("rank {} updates {}   {}\nrank {} never steps, and its copy stays as it was",
                    *busy, some_names({name}), ranks[*busy].gradients.applications[0].place, *idle),
        "Step the optimizer on every rank.");
  }
  return std::nullopt;
}

/// Ranks that apply the same gradient to a parameter mean to have copies of it.
std::optional<Difference> find_unequal_start(const RankLogs& ranks,
                                             const std::vector<SharedParameter>& parameters) {
  for (std::size_t i = 1; i < parameters.size(); ++i) {
    const std::string& name = parameters[i].name;
    if (parameters[i - 1].name != name) continue;
    const int one = parameters[i - 1].ranks[0];
    const int other = parameters[i].ranks[0];
    const auto own = steps_with(ranks[one], 1, name);
    const auto theirs = steps_with(ranks[other], 1, name);
    if (own.empty() || theirs.empty()) continue;
    const Sketch& gradient = own[0]->gradients.at(name);
    const Sketch& twin = theirs[0]->gradients.at(name);
    if (gradient.norm() > 0 && gradient.known == twin.known &&
        gap_between(gradient, twin) <= kEqualSketches &&
        gap_between(*first_weights(ranks[one], name), *first_weights(ranks[other], name)) >
            kEqualSketches) {
      return divergence(
          fmt::format("ranks {} and {} apply the same gradient to {}   {}\n"
                      "but they start it from different weights. As in a real run, each rank "
                      "starts with a different seed",
                      one, other, some_names({name}), own[0]->place),
          "Seed every rank alike before you make the model, or broadcast rank 0's weights.");
    }
  }
  return std::nullopt;
}

/// Stages of a pipeline have other names or get no batch, and tensor parallelism shares its batch.
std::optional<Difference> find_separate_models(const RankLogs& ranks,
                                               const std::vector<SharedParameter>& parameters) {
  std::map<std::string, std::size_t> copies;
  for (const auto& [name, group] : parameters) {
    if (!steps_with(ranks[group[0]], 1, name).empty()) ++copies[name];
  }
  const bool all_apart =
      std::ranges::all_of(copies, [&](const auto& entry) { return entry.second == ranks.size(); });
  std::set<std::string> batches;
  for (const RankLog& rank : ranks) {
    if (!rank.steps.empty() && !rank.steps[0].samples.empty())
      batches.insert(rank.steps[0].batches);
  }
  if (ranks.size() < 2 || copies.empty() || !all_apart || batches.size() < ranks.size()) {
    return std::nullopt;
  }
  return divergence(fmt::format("each rank trains a model of its own   {}\nthey train the same "
                                "parameters by name, but share "
                                "neither weights, gradients nor batches",
                                ranks[0].steps[0].place.line),
                    "Wrap the model in DistributedDataParallel.");
}

}  // namespace

std::optional<Difference> find_divergence(const RankLogs& ranks,
                                          const std::vector<SharedParameter>& parameters,
                                          const std::vector<Reach>& reaches) {
  for (const auto find : {find_unequal_start, find_parting, find_idle_rank, find_separate_models}) {
    if (auto found = find(ranks, parameters)) return found;
  }
  return find_work_thrown_away(ranks, reaches);
}

}  // namespace derail::props::job
