#include "props/tools/run/checks/gradients/unmoved.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "model/text/words.h"

namespace derail::props::job {
namespace {

/// A gradient this far below the model's largest may be rounding alone, as that of a bias before a
/// softmax is. In half precision rounding is larger.
constexpr double kFaintGradient = 1e-4;
constexpr double kFaintHalfGradient = 1e-2;

/// The whole job, as one parameter has seen it.
struct Life {
  /// The largest typical element of its backwards'.
  double gradient = 0;
  /// The last update with a backward that reaches it; 0 if there is none.
  std::int64_t last_reached = 0;
  bool is_held = false;
  bool is_half_precision = false;
  bool moves = false;
  /// The updates that gave its optimizer a gradient for it, and those of them at a rate above 0.
  std::set<std::int64_t> given, applied;
  std::string_view place;
};

std::map<std::string, Life> lives_of(const RankLogs& ranks) {
  std::map<std::string, Life> lives;
  for (const RankLog& rank : ranks) {
    // A model's weights and an optimizer's may have different precisions.
    std::map<std::string, const Sketch*> in_model;
    std::map<std::string, const Sketch*> in_optimizer;
    const auto watch = [&](const sim::job::Sketches& weights, auto& first) {
      for (const auto& [name, sketch] : weights) {
        const Sketch& earlier = *first.try_emplace(name, &sketch).first->second;
        lives[name].moves |= gap_between(earlier, sketch) != 0;
      }
    };
    for (const Backward& backward : rank.gradients.backwards) {
      watch(backward.weights, in_model);
      for (const auto& [name, gradient] : backward.gradients) {
        Life& life = lives[name];
        life.last_reached = std::max(life.last_reached, backward.update);
        if (gradient.is_finite())
          life.gradient = std::max(life.gradient, gradient.typical_element());
      }
    }
    for (const Application& step : rank.gradients.applications) {
      watch(step.weights, in_optimizer);
      for (const auto& [name, gradient] : step.gradients) {
        Life& life = lives[name];
        life.is_held = true;
        life.is_half_precision = step.weights.at(name).is_half_precision;
        life.place = step.place;
        if (!gradient.is_finite() || gradient.norm() == 0) continue;
        life.given.insert(step.update);
        if (step.rates.at(name) != 0) life.applied.insert(step.update);
      }
    }
  }
  return lives;
}

/// The last update whose backwards reach a parameter that an optimizer holds, or that gives an
/// optimizer a gradient.
std::int64_t last_update_in_use(const std::map<std::string, Life>& lives) {
  std::int64_t last = 0;
  for (const auto& [name, life] : lives) {
    if (life.is_held) last = std::max(last, life.last_reached);
    if (!life.given.empty()) last = std::max(last, *life.given.rbegin());
  }
  return last;
}

bool holds_nothing(const RankLogs& ranks) {
  return std::ranges::all_of(ranks, [](const RankLog& rank) {
    const auto is_empty = [](const Application& step) { return step.gradients.empty(); };
    return rank.gradients.unaccounted.empty() &&
           std::ranges::all_of(rank.gradients.applications, is_empty);
  });
}

/// `unused` are in an optimizer, and no backward reaches them.
std::optional<Difference> find_cut_off(const RankLogs& ranks,
                                       const std::map<std::string, Life>& lives,
                                       std::vector<std::string> unused) {
  std::erase_if(unused, [&](const std::string& name) {
    const auto feeds = [&](const RankLog& rank) {
      return rank.gradients.feeding_loss.contains(name);
    };
    return std::ranges::none_of(ranks, feeds);
  });
  if (unused.empty()) return std::nullopt;
  const bool is_checkpointed = std::ranges::any_of(ranks, [](const RankLog& rank) {
    return !rank.gradients.backwards.empty() &&
           rank.gradients.backwards[0].traits.contains("custom function");
  });
  const auto held =
      std::ranges::count_if(lives, [](const auto& each) { return each.second.is_held; });
  return Difference{
      .cause = &kNeverUpdated,
      .text = fmt::format("the loss depends on {}, but no gradient ever reaches {}\nthat is {} of "
                          "the {} that the optimizers hold   {}",
                          some_names(unused), unused.size() == 1 ? "it" : "them", unused.size(),
                          counted(held, "tensor"), lives.at(unused[0]).place),
      .advice = is_checkpointed
                    ? "Reentrant activation checkpointing builds no graph if no input requires a "
                      "gradient. Give it use_reentrant=False, or call the model's "
                      "enable_input_require_grads()."
                    : "Look for a detach(), a .data or a torch.tensor() between them and the loss. "
                      "To freeze a parameter, set requires_grad to False."};
}

}  // namespace

Unmoved find_unmoved(const RankLogs& ranks) {
  const std::map<std::string, Life> lives = lives_of(ranks);
  double largest = 0;
  for (const auto& [name, life] : lives) largest = std::max(largest, life.gradient);

  Unmoved result;
  std::vector<std::string> unused, left_out, without_rate, stuck;
  bool any_rate = false;
  for (const auto& [name, life] : lives) {
    any_rate |= !life.applied.empty();
    if (life.is_held && life.last_reached == 0) {
      (life.given.empty() ? unused : result.given_otherwise).push_back(name);
    }
    if (!life.is_held && life.moves) result.moved_unseen.push_back(name);
    if (life.gradient == 0) continue;
    if (!life.is_held && !life.moves) left_out.push_back(name);
    if (life.moves || life.given.size() < 2) continue;
    const double faint = life.is_half_precision ? kFaintHalfGradient : kFaintGradient;
    if (life.applied.empty()) without_rate.push_back(name);
    if (life.applied.size() > 1 && life.gradient >= faint * largest) stuck.push_back(name);
  }

  const auto find = [&](const std::vector<std::string>& names, const std::string& how,
                        const char* advice) {
    result.finding = {
        .cause = &kNeverUpdated,
        .text = fmt::format("backward passes reach {}, but no update moves {}\n{}",
                            some_names(names), names.size() == 1 ? "it" : "them", how),
        .advice = advice};
  };
  if (!left_out.empty() && !unused.empty()) {
    find(left_out,
         fmt::format("the optimizer holds {} instead, which the model never uses   {}",
                     some_names(unused), lives.at(unused[0]).place),
         "");
  } else if (!stuck.empty()) {
    const Life& life = lives.at(stuck[0]);
    find(stuck,
         fmt::format("the optimizer steps {} times, and {}   {}", life.applied.size(),
                     life.is_half_precision ? "half precision rounds each step away"
                                            : "the weights stay the same, bit for bit",
                     life.place),
         life.is_half_precision
             ? "Keep the weights in float32, and compute under autocast."
             : "Raise the learning rate, or find what puts the old weights back.");
  } else if (!without_rate.empty() && !any_rate) {
    find(without_rate,
         fmt::format("every learning rate is 0 in every update   {}",
                     lives.at(without_rate[0]).place),
         "Step the scheduler, and give it the right number of steps.");
  } else if (const auto& steps = ranks[0].gradients.applications;
             !steps.empty() && holds_nothing(ranks)) {
    result.finding = {
        .cause = &kNeverUpdated,
        .text = fmt::format(
            "the job makes {}, but its optimizers hold no parameter that needs a gradient   {}",
            counted(steps.back().update, "update"), steps[0].place),
        .advice =
            "Set requires_grad on what is to train before you make the optimizer. peft loads an "
            "adapter frozen unless it is given is_trainable=True."};
  } else if (const auto cut_off = find_cut_off(ranks, lives, unused)) {
    result.finding = cut_off;
  } else if (const std::int64_t last = last_update_in_use(lives);
             last > 0 && last + 1 < updates_seen(ranks)) {
    const auto held =
        std::ranges::find_if(lives, [](const auto& entry) { return entry.second.is_held; });
    result.finding = {
        &kNeverUpdated,
        fmt::format(
            "after update {} of {}, no gradient reaches any parameter that an optimizer holds   "
            "{}\n"
            "so the other steps train nothing; something has frozen or replaced the parameters",
            last, updates_seen(ranks), held->second.place)};
    result.finding->advice =
        "Keep the parameters that the optimizer holds. If a save or an evaluation freezes them, "
        "give it a copy of the model.";
  }
  const auto note = [&](const std::vector<std::string>& names, std::string_view what) {
    if (names.empty() || result.finding) return;
    result.notes.push_back(fmt::format("{}: {}.", what, some_names(names)));
  };
  note(left_out, "Given gradients, but in no optimizer that steps");
  note(unused, "In an optimizer, but never given a gradient");
  note(without_rate, "Given gradients, but at a learning rate of 0");
  return result;
}

}  // namespace derail::props::job
