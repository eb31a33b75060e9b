#include "props/tools/run/checks/outputs/final_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <regex>

#include "model/env/files.h"
#include "model/text/words.h"
#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/checks/outputs/matching.h"
#include "sim/job/pattern.h"

namespace derail::props::job {
namespace {

using sim::job::SavedFile;
using Parameters = std::vector<const WholeParameter*>;

/// A slow average stays near the first weights, and rounding may keep it there if they move little.
constexpr double kLeastMovement = 1e-3;
constexpr double kShareOfMovement = 1e-5;
/// Four bits for each weight, packed into 32.
constexpr std::int64_t kDensestPacking = 8;
constexpr auto kSerializers =
    std::to_array<std::string_view>({"save", "save_file", "savez", "savez_compressed"});

std::string listed(const Parameters& parameters) {
  std::vector<std::string> names;
  for (const WholeParameter* each : parameters) names.push_back(each->name);
  return some_names(names);
}

/// Such as "Critic#2", or empty for the first model. A bare tensor is a model of its own.
std::string model_of(const WholeParameter& parameter) {
  const std::string first = parameter.name.substr(0, parameter.name.find('.'));
  return first.find('#') != std::string::npos || first.starts_with("a tensor of") ? first : "";
}

/// Such a copy may lag, or wait for its first turn.
bool names_copy(const TensorMatch& match) {
  static const std::regex copy("(^|[^a-z])(ema|swa|avg|average|shadow|target|teacher|ref|init)",
                               std::regex::icase);
  return std::regex_search(base_name(match.file->written.path) + ' ' + match.tensor->key, copy);
}

bool is_at_first_value(const TensorMatch& match, const WholeParameter& parameter) {
  const double movement = gap_between(parameter.first, parameter.last);
  return match.is_certain && match.tensor->sketch.size == parameter.first.size &&
         movement >= kLeastMovement &&
         gap_between(match.tensor->sketch, parameter.first) <= kShareOfMovement * movement;
}

class FinalModelJudge {
 public:
  FinalModelJudge(const sim::job::JobLog& log, const Reference& reference)
      : reference_(reference), whole_(log.ranks), files_(final_files(log)) {
    std::set<std::string> buffers;
    for (const RankLog& rank : log.ranks) {
      buffers.insert(rank.gradients.buffers.begin(), rank.gradients.buffers.end());
    }
    models_ = match_files(files_, whole_.parameters(), buffers);
    for (const SavedModel& model : models_) {
      for (const auto& [parameter, matches] : model.matches) held_.insert(parameter);
    }
  }

  FinalModelVerdict judge() && {
    for (const SavedFile* file : files_) judge_emptiness(*file);
    const SavedModel* fullest = nullptr;
    for (const SavedModel& model : models_) {
      if (!model.is_certain()) continue;
      verdict_.files.push_back(shown(*model.files[0]));
      judge_sizes(model);
      judge_values(model);
      if (!fullest || model.matches.size() > fullest->matches.size()) fullest = &model;
    }
    Parameters missing;
    for (const WholeParameter& each : whole_.parameters()) {
      if (each.is_trained() && !held_.contains(&each)) missing.push_back(&each);
      verdict_.parameters += each.is_trained() && held_.contains(&each) ? 1 : 0;
    }
    if (fullest != nullptr && !missing.empty()) judge_missing(missing, *fullest);
    return std::move(verdict_);
  }

 private:
  std::string shown(const SavedFile& file) const { return reference_.shown(file.written.path); }

  void find(const Cause& cause, const SavedFile& file, const std::string& what,
            std::string advice = "") {
    const sim::job::CodePlace& place = file.written.place;
    verdict_.findings.push_back(
        {.cause = &cause,
         .text = fmt::format("the job writes {} after its last update   {}\n{}", shown(file),
                             place.line, what),
         .site = sim::job::Site{place.function, sim::job::name_pattern(shown(file))},
         .advice = std::move(advice)});
  }

  void judge_emptiness(const SavedFile& file) {
    const auto has_file = [&](const SavedModel& model) {
      return std::ranges::count(model.files, &file) > 0;
    };
    // A stage of a pipeline, or a rank, may have nothing to save.
    const SavedModel& model = *std::ranges::find_if(models_, has_file);
    if (!file.contents->has_empty_model || model.is_certain()) return;
    verdict_.files.push_back(shown(file));
    const auto is_frozen = [](const WholeParameter& each) { return !each.is_trained(); };
    find(kModelIncomplete, file, "that holds no weights at all",
         std::ranges::any_of(whole_.parameters(), is_frozen)
             ? "The state_dict that is saved is empty. If you filter it down to an adapter's keys, "
               "check whether the library's own save filters it a second time."
             : "The state_dict that is saved is empty. Take it from the model that is trained, and "
               "keep that model's layers in a ModuleList, and not in a plain list.");
  }

  void judge_sizes(const SavedModel& model) {
    Parameters empty, partial;
    for (const WholeParameter& each : whole_.parameters()) {
      if (!each.is_trained() || !model.matches.contains(&each)) continue;
      // Shards add up over files. Within a file, a second tensor is a copy.
      std::map<const SavedFile*, std::int64_t> largest;
      bool is_float = true;
      for (const TensorMatch& match : model.matches.at(&each)) {
        largest[match.file] = std::max(largest[match.file], match.tensor->sketch.size);
        is_float &= match.tensor->is_float;
      }
      std::int64_t size = 0;
      for (const auto& [file, own] : largest) size += own;
      if (size == 0) empty.push_back(&each);
      if (size > 0 && size < each.first.size && each.is_split && is_float) partial.push_back(&each);
    }
    if (empty.empty() && partial.empty()) return;
    find(kModelIncomplete, *model.files[0],
         empty.empty() ? fmt::format("that has only one rank's part of {}", listed(partial))
                       : fmt::format("that has empty tensors for {}", listed(empty)),
         "Each rank has only a shard. Gather the whole state_dict on all ranks before one saves "
         "it, or save a sharded checkpoint.");
  }

  void judge_values(const SavedModel& model) {
    Parameters untrained;
    for (const WholeParameter& each : whole_.parameters()) {
      if (!model.matches.contains(&each)) continue;
      const auto is_stale = [&](const TensorMatch& match) {
        return is_at_first_value(match, each) && !names_copy(match);
      };
      if (std::ranges::all_of(model.matches.at(&each), is_stale)) untrained.push_back(&each);
    }
    if (untrained.empty()) return;
    find(kModelUntrained, *model.files[0],
         fmt::format("that has {} as {} before the first update, though training has changed {}",
                     listed(untrained), untrained.size() == 1 ? "it was" : "they were",
                     untrained.size() == 1 ? "it" : "them"));
  }

  /// Whether an adapter has been added into frozen weights, or may have been within rounding.
  bool has_merged_weights() const {
    for (const SavedModel& model : models_) {
      for (const auto& [parameter, matches] : model.matches) {
        const Sketch& saved = matches[0].tensor->sketch;
        const bool differs = saved.size != parameter->first.size || saved.is_half_precision ||
                             gap_between(saved, parameter->first) > kEqualSketches;
        if (!parameter->is_trained() && matches[0].is_certain && differs) return true;
      }
    }
    return false;
  }

  /// Whether the files have whole submodules under their own names, as model.backbone.state_dict()
  /// gives them. `missing` then lies outside those.
  bool has_only_submodules(const std::string& root) const {
    std::set<std::string> prefixes;
    for (const SavedModel& model : models_) {
      for (const auto& [parameter, matches] : model.matches) {
        if (model_of(*parameter) == root) prefixes.insert(matches[0].dropped_prefix);
      }
    }
    return std::ranges::none_of(whole_.parameters(), [&](const WholeParameter& each) {
      const std::string name = as_prefix(words_of_name(each.name));
      const auto has_it = [&](const std::string& prefix) { return name.starts_with(prefix); };
      return model_of(each) == root && !held_.contains(&each) &&
             std::ranges::any_of(prefixes, has_it);
    });
  }

  /// Whether the script itself has picked all of the model up to its last modules.
  bool lacks_only_head(const std::string& root, const SavedModel& model) const {
    const std::string& function = model.files[0]->written.place.function;
    const std::string called = function.substr(function.rfind(' ') + 1);
    const auto module_of = [](const WholeParameter& each) {
      return each.name.substr(0, each.name.rfind('.'));
    };
    std::set<std::string> saved_modules;
    bool is_in_head = false;
    for (const WholeParameter& each : whole_.parameters()) {
      if (model_of(each) != root) continue;
      const bool is_held = held_.contains(&each);
      if (is_held ? is_in_head : saved_modules.contains(module_of(each))) return false;
      if (is_held) saved_modules.insert(module_of(each));
      is_in_head |= !is_held;
    }
    return function.find('>') == std::string::npos || std::ranges::count(kSerializers, called) > 0;
  }

  void judge_missing(Parameters missing, const SavedModel& fullest) {
    const auto leave_out = [&](const auto& is_excused, std::string_view why) {
      const auto rest = std::ranges::stable_partition(missing, is_excused);
      const Parameters excused(missing.begin(), rest.begin());
      missing.erase(missing.begin(), rest.begin());
      if (excused.empty()) return;
      verdict_.left_out.push_back(fmt::format("{}, since {}.", listed(excused), why));
    };
    std::int64_t size = 0;
    for (const WholeParameter* each : missing) size += each->first.size;
    const auto has_room = [&](const SavedModel& model) {
      return model.is_certain() && model.unclaimed * kDensestPacking >= size;
    };
    const bool is_merged = has_merged_weights();
    const bool is_renamed = std::ranges::any_of(models_, has_room);
    std::map<std::string, bool> is_part_alone;
    for (const WholeParameter* each : missing) {
      const std::string root = model_of(*each);
      if (is_part_alone.contains(root)) continue;
      is_part_alone[root] =
          verdict_.parameters > 0 && (has_only_submodules(root) || lacks_only_head(root, fullest));
    }
    leave_out([&](const auto* /*each*/) { return is_merged; },
              "the saved model has other frozen weights, as after a merge");
    leave_out([&](const auto* each) { return is_part_alone[model_of(*each)]; },
              "the job saves only another part of its model");
    leave_out([&](const auto* /*each*/) { return is_renamed; },
              "the saved model has tensors of other names and sizes in their place");
    if (missing.empty()) return;
    find(kModelIncomplete, *fullest.files[0],
         fmt::format("but neither it nor another such file has these trained parameters: {}",
                     listed(missing)));
  }

  const Reference& reference_;
  WholeModel whole_;
  std::vector<const SavedFile*> files_;
  std::vector<SavedModel> models_;
  std::set<const WholeParameter*> held_;
  FinalModelVerdict verdict_;
};

}  // namespace

std::vector<const SavedFile*> final_files(const sim::job::JobLog& log) {
  std::int64_t updates = INT64_MAX;
  for (const RankLog& rank : log.ranks) {
    if (rank.updates() > 0) updates = std::min(updates, rank.updates());
  }
  std::vector<const SavedFile*> files;
  for (const SavedFile& file : log.saved) {
    const bool has_model = !file.contents->tensors.empty() || file.contents->has_empty_model;
    if (has_model && file.written.after_update >= updates) files.push_back(&file);
  }
  return files;
}

FinalModelVerdict judge_final_model(const sim::job::JobLog& log, const Reference& reference) {
  return FinalModelJudge(log, reference).judge();
}

}  // namespace derail::props::job
