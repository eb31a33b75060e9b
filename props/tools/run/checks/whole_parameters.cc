#include "props/tools/run/checks/whole_parameters.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace derail::props::job {

using sim::job::Application;
using sim::job::RankLog;
using sim::job::Sketches;

WholeModel::WholeModel(const std::vector<RankLog>& ranks) : ranks_(ranks) {
  find_names();
  Sketches first;
  Sketches last;
  std::set<std::string> split;
  for (const RankLog& rank : ranks) {
    const auto& steps = rank.gradients.applications;
    Sketches own_first;
    Sketches own_last;
    Sketches gathered_last;
    for (const auto& backward : rank.gradients.backwards) {
      own_first.insert(backward.weights.begin(), backward.weights.end());
    }
    for (const Application& step : steps | std::views::reverse) {
      own_last.insert(step.weights.begin(), step.weights.end());
      gathered_last.insert(step.whole_weights.begin(), step.whole_weights.end());
    }
    const Sketches none;
    const Sketches& gathered_first = steps.empty() ? none : steps[0].whole_start;
    join(own_first, gathered_first, first);
    join(own_last, gathered_last, last);
    for (const auto& [name, sketch] : gathered_first) split.insert(name);
    for (const auto& [own, sketch] : own_first) {
      if (!sketch.is_whole) split.insert(name_of(own));
    }
  }
  std::erase_if(parameters_, [&](const auto& each) { return !first.contains(each.name); });
  for (WholeParameter& each : parameters_) {
    each.first = first.at(each.name);
    each.last = last.contains(each.name) ? last.at(each.name) : each.first;
    each.is_split = split.contains(each.name);
  }
}

void WholeModel::find_names() {
  std::map<std::string, std::set<std::string>> own_names;
  std::set<std::string> gathered;
  for (const RankLog& rank : ranks_) {
    for (const auto& [own, whole] : rank.gradients.names) own_names[whole].insert(own);
    if (rank.gradients.applications.empty()) continue;
    for (const auto& [name, sketch] : rank.gradients.applications[0].whole_start) {
      gathered.insert(name);
    }
  }
  std::set<std::string> listed;
  for (const RankLog& rank : ranks_) {
    for (const auto& [own, whole] : rank.gradients.names) {
      const bool has_namesake = own_names[whole].size() > 1 && !gathered.contains(whole);
      const std::string& name = names_[own] = has_namesake ? own : whole;
      if (!listed.insert(name).second) continue;
      parameters_.push_back({.name = name, .has_namesake = has_namesake});
    }
  }
}

const std::string& WholeModel::name_of(const std::string& own) const {
  const auto found = names_.find(own);
  return found == names_.end() ? own : found->second;
}

void WholeModel::join(const Sketches& shards, const Sketches& gathered, Sketches& whole) const {
  for (const auto& [name, sketch] : gathered) whole.try_emplace(name, sketch);
  for (const auto& [own, sketch] : shards) {
    if (!gathered.contains(name_of(own))) whole[name_of(own)].complete(sketch);
  }
}

WholeUpdate WholeModel::update(std::int64_t number) const {
  WholeUpdate update;
  for (const RankLog& rank : ranks_) {
    for (const Application& step :
         std::ranges::equal_range(rank.gradients.applications, number, {}, &Application::update)) {
      join(step.gradients, step.whole_gradients, update.gradients);
      for (const auto& [own, rate] : step.rates) update.rates.try_emplace(name_of(own), rate);
      if (update.place.empty()) update.place = step.place;
    }
  }
  return update;
}

}  // namespace derail::props::job
