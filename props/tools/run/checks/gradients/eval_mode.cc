#include "props/tools/run/checks/gradients/eval_mode.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/tools/run/checks/gradients/causes.h"

namespace derail::props::job {
namespace {

using sim::job::ModuleInEvalMode;

std::vector<const ModuleInEvalMode*> trained_in_eval_mode(const RankLog& rank,
                                                          std::int64_t update) {
  const auto window =
      std::ranges::equal_range(rank.gradients.backwards, update, {}, &Backward::update);
  std::vector<const ModuleInEvalMode*> found;
  if (window.empty()) return found;
  for (const ModuleInEvalMode& module : window.back().in_eval_mode) {
    const auto is_trained_so = [&](const std::string& name) {
      const auto agrees = [&](const Backward& backward) {
        return !backward.gradients.contains(name) ||
               std::ranges::count(backward.in_eval_mode, module.name, &ModuleInEvalMode::name) > 0;
      };
      const auto steps = steps_with(rank, update, name);
      return window.back().gradients.contains(name) && !steps.empty() &&
             steps[0]->rates.at(name) != 0 && std::ranges::all_of(window, agrees);
    };
    if (std::ranges::any_of(module.parameters, is_trained_so)) found.push_back(&module);
  }
  return found;
}

}  // namespace

std::optional<Difference> find_eval_mode(const RankLogs& ranks) {
  for (const RankLog& rank : ranks) {
    std::vector<std::int64_t> updates;
    for (std::int64_t update = 1; update <= rank.gradients.updates(); ++update) {
      if (!trained_in_eval_mode(rank, update).empty()) updates.push_back(update);
    }
    if (updates.empty()) continue;
    const auto modules = trained_in_eval_mode(rank, updates[0]);
    std::vector<std::string> names;
    for (const ModuleInEvalMode* module : modules) names.push_back(module->name);
    const auto first = std::ranges::find(rank.gradients.backwards, updates[0], &Backward::update);
    const auto& start = rank.gradients.backwards[0].in_eval_mode;
    const bool is_from_start = std::ranges::count(start, names[0], &ModuleInEvalMode::name) > 0;
    return Difference{
        .cause = &kTrainsInEvalMode,
        .text = fmt::format("update {} trains a part of the model whose {} is in eval mode   {}\n"
                            "this happens in {} of {}, to {}",
                            updates[0], modules[0]->kind, first->place, updates.size(),
                            counted(rank.gradients.updates(), "update"), some_names(names)),
        .advice = is_from_start ? "" : "Call train() on the model again after each evaluation."};
  }
  return std::nullopt;
}

}  // namespace derail::props::job
