#include "props/tools/run/checks/outputs/matching.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <tuple>

#include "sim/job/pattern.h"

namespace derail::props::job {
namespace {

using sim::job::SavedTensor;
using NameWords = std::vector<std::string>;

constexpr auto kAddedWords = std::to_array<std::string_view>(
    {"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_forward_module",
     "default", "base_layer", "modules_to_save"});
constexpr auto kOptimizerStates = std::to_array<std::string_view>(
    {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "square_avg"});
/// Of torch's generator, and of Python's and NumPy's.
constexpr std::array<std::int64_t, 3> kRandomStateSizes = {5056, 624, 625};
/// A cast to half precision stays within this.
constexpr double kSameValues = 0.02;
constexpr std::size_t kLeastNumbersToRecognise = 8;

bool is_training_state(const SavedTensor& tensor, const NameWords& words) {
  const auto names_state = [](const std::string& word) {
    return word.starts_with("optimizer") || word == "optim" ||
           word.find("rng") != std::string::npos || std::ranges::count(kOptimizerStates, word) > 0;
  };
  return std::ranges::any_of(words, names_state) ||
         (!tensor.is_float && std::ranges::count(kRandomStateSizes, tensor.sketch.size) > 0);
}

std::size_t shared_ending(const NameWords& one, const NameWords& other) {
  const auto [own, theirs] = std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend());
  return own - one.rbegin();
}

bool has_values_of(const SavedTensor& tensor, const sim::job::Sketch& weights) {
  std::set<float> different;
  for (std::size_t block = 0; block < weights.values.size(); ++block) {
    if (weights.known[block] && tensor.sketch.known[block]) different.insert(weights.values[block]);
  }
  return tensor.sketch.size == weights.size && different.size() >= kLeastNumbersToRecognise &&
         gap_between(tensor.sketch, weights) <= kSameValues;
}

class Matcher {
 public:
  Matcher(const std::vector<WholeParameter>& parameters, const std::set<std::string>& buffers)
      : buffers_(buffers) {
    for (const WholeParameter& each : parameters) {
      const NameWords& words = words_[&each] = words_of_name(each.name);
      if (!words.empty()) by_attribute_[words.back()].push_back(&each);
      by_size_[each.first.size].push_back(&each);
    }
  }

  /// Names first, so that a guess takes no parameter that has a tensor of its own.
  void match(SavedModel& model) {
    std::vector<TensorMatch> nameless;
    for (const sim::job::SavedFile* file : model.files) {
      for (const SavedTensor& tensor : file->contents->tensors) {
        const NameWords key = words_of_name(tensor.key);
        if (is_training_state(tensor, key)) continue;
        if (const WholeParameter* parameter = by_name(tensor, key)) {
          add(*parameter, {file, &tensor, true}, model);
        } else if (key.empty() || !is_buffer(key.back())) {
          nameless.push_back({file, &tensor});
        }
      }
    }
    for (const TensorMatch& each : nameless) guess(each, model);
  }

 private:
  /// A loss function calls its buffer "weight".
  bool is_buffer(const std::string& attribute) {
    return buffers_.contains(attribute) && by_attribute_[attribute].empty();
  }

  void add(const WholeParameter& parameter, TensorMatch match, SavedModel& model) {
    NameWords words = words_[&parameter];
    const std::size_t shared = shared_ending(words, words_of_name(match.tensor->key));
    words.resize(shared == 0 ? 0 : words.size() - shared);
    match.dropped_prefix = as_prefix(words);
    model.matches[&parameter].push_back(std::move(match));
  }

  static double distance(const SavedTensor& tensor, const WholeParameter& parameter) {
    return std::min(gap_between(tensor.sketch, parameter.first),
                    gap_between(tensor.sketch, parameter.last));
  }

  /// One name must be the end of the other, or share still more of its end than such a name does:
  /// "state.visual.norm" is "clip.visual.norm" rather than "norm". Of several, the size and then
  /// the values decide.
  const WholeParameter* by_name(const SavedTensor& tensor, const NameWords& key) {
    const WholeParameter* best = nullptr;
    std::tuple<bool, std::size_t, double> best_fit;
    if (key.empty()) return nullptr;
    const auto& candidates = by_attribute_[key.back()];
    const auto ends_other = [&](const WholeParameter* each) {
      return shared_ending(words_[each], key) == std::min(words_[each].size(), key.size());
    };
    std::size_t longest = 0;
    for (const WholeParameter* each : candidates | std::views::filter(ends_other)) {
      longest = std::max(longest, shared_ending(words_[each], key));
    }
    if (longest == 0) return nullptr;
    for (const WholeParameter* each : candidates) {
      const std::size_t shared = shared_ending(words_[each], key);
      if (shared <= longest && !ends_other(each)) continue;
      const bool has_size = each->first.size == tensor.sketch.size;
      const std::tuple fit(has_size, shared, has_size ? -distance(tensor, *each) : 0);
      if (best == nullptr || fit > best_fit) std::tie(best, best_fit) = std::pair(each, fit);
    }
    return best;
  }

  void guess(TensorMatch match, SavedModel& model) {
    const SavedTensor& tensor = *match.tensor;
    const WholeParameter* best = nullptr;
    std::tuple<bool, bool, double> best_fit;
    for (const WholeParameter* each : by_size_[tensor.sketch.size]) {
      const bool is_known = has_values_of(tensor, each->first) || has_values_of(tensor, each->last);
      // Two biases that are added up get the same gradients, and so have the same values.
      const std::tuple fit(is_known, !model.matches.contains(each), -distance(tensor, *each));
      if ((!is_known && model.matches.contains(each)) || (best != nullptr && fit <= best_fit))
        continue;
      std::tie(best, best_fit) = std::pair(each, fit);
      match.is_certain = is_known;
    }
    if (best != nullptr) return add(*best, std::move(match), model);
    model.unclaimed += tensor.sketch.size > 1 ? tensor.sketch.size : 0;
  }

  const std::set<std::string>& buffers_;
  std::map<const WholeParameter*, NameWords> words_;
  std::map<std::string, std::vector<const WholeParameter*>> by_attribute_;
  std::map<std::int64_t, std::vector<const WholeParameter*>> by_size_;
};

}  // namespace

std::vector<std::string> words_of_name(const std::string& name) {
  NameWords words;
  for (const auto range : std::views::split(name, '.')) {
    const std::string word(range.begin(), range.end());
    // A job's second model is called as in "Critic#2".
    if (std::ranges::count(kAddedWords, word) > 0 || word.find('#') != std::string::npos) continue;
    words.push_back(word.substr(0, word.find(" of stage ")));
  }
  return words;
}

std::string as_prefix(const std::vector<std::string>& words) {
  std::string prefix;
  for (const std::string& word : words) prefix += word + '.';
  return prefix;
}

bool SavedModel::is_certain() const {
  return std::ranges::any_of(matches, [](const auto& entry) {
    return std::ranges::any_of(entry.second, &TensorMatch::is_certain);
  });
}

std::vector<SavedModel> match_files(const std::vector<const sim::job::SavedFile*>& files,
                                    const std::vector<WholeParameter>& parameters,
                                    const std::set<std::string>& buffers) {
  std::map<std::string, SavedModel> by_pattern;
  for (const sim::job::SavedFile* file : files) {
    by_pattern[sim::job::name_pattern(file->written.path)].files.push_back(file);
  }
  Matcher matcher(parameters, buffers);
  std::vector<SavedModel> models;
  for (auto& [pattern, model] : by_pattern) matcher.match(models.emplace_back(std::move(model)));
  return models;
}

}  // namespace derail::props::job
