#pragma once

// What one rank's backwards gave its parameters, and what its optimizers applied.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/json.h"
#include "sim/job/place.h"
#include "sim/job/sketch.h"

namespace derail::sim::job {

/// By the parameter's name.
using Sketches = std::map<std::string, Sketch>;

/// A module that has run in eval mode, though that changes what it does.
struct ModuleInEvalMode {
  std::string name;
  /// "dropout" or "batch normalization".
  std::string kind;
  /// Those of the smallest part around it that has any, less the frozen ones.
  std::vector<std::string> parameters;
};

struct ParameterName {
  /// As Sketches have it, such as "fc.weight of stage 1".
  std::string own;
  /// The same in any parallel layout: "fc.weight".
  std::string whole;
};

struct Backward {
  /// The rank's first update after it, from 1.
  std::int64_t update = 0;
  /// This rank's own, before anything is added to them.
  Sketches gradients;
  /// The model's, as it began. Only after an update, and in each backward before the first.
  Sketches weights;
  /// The parameters that were changed in place since their last backward.
  std::set<std::string> edited;
  /// What its forwards did: "random", "batch statistics", "half", "custom function"; or
  /// "follows a skip".
  std::set<std::string> traits;
  std::string place;
  /// A GradScaler's factor on its loss.
  double loss_scale = 1;
  std::vector<ModuleInEvalMode> in_eval_mode;
};

/// A rank's part of a parameter, and of what an optimizer keeps for it. By their keys in the
/// optimizer's state_dict, or these two.
using ParameterState = Sketches;
inline constexpr const char* kModelWeights = "model weights";
/// Those that the optimizer updates, which may be a master copy.
inline constexpr const char* kOptimizedWeights = "optimized weights";

/// One step of one optimizer.
struct Application {
  std::int64_t update = 0;
  /// In the order of their first steps.
  int optimizer = 0;
  /// Of this rank's shards: the gradients that it was given, and the weights that it left.
  Sketches gradients, weights;
  std::map<std::string, double> rates;
  std::string place;
  /// Whether it is given a GradScaler's factor, and divides by that itself.
  bool unscales = false;
  /// That factor, if the gradients were clipped with it and only then divided by it. Otherwise 0.
  double clipped_scale = 0;
  /// With Observation::gathers, by ParameterName::whole: the same of each DTensor as a whole. The
  /// rank's first step also has the weights that it starts from, the frozen ones too.
  Sketches whole_gradients, whole_weights, whole_start;
  /// With Observation::states, by ParameterName::whole: what the step starts from.
  std::map<std::string, ParameterState> states;
};

/// Random numbers that went into a batch.
struct DataDraw {
  std::string what;
  std::string digest;
  std::string place;
  /// Tells a rank's datasets apart; 0 for noise of the loop's own.
  std::uint64_t dataset = 0;
};

/// A state_dict that is first saved or loaded some updates after it was taken, and has followed
/// them.
struct LiveSnapshot {
  std::int64_t taken_after = 0, used_after = 0;
  CodePlace place;
};

class GradientLog {
 public:
  static constexpr std::int64_t kMostUpdates = 100;
  /// About 100 MiB.
  static constexpr std::size_t kMostSketches = 100'000;

  /// Takes a note of sim/job/python/observe/gradients.py, draws.py or snapshots.py.
  void add(std::string_view call, const Json& fields, std::string_view payload,
           const CodePlace& place);
  /// Those that are whole.
  std::int64_t updates() const;
  /// Without those of datasets that it only evaluates on.
  std::vector<DataDraw> draws() const;

  std::vector<Backward> backwards;
  std::vector<Application> applications;
  /// The parameters whose gradients the rank cannot follow, each with the reason.
  std::map<std::string, std::string> unaccounted;
  /// Of all parameters, in the model's order.
  std::vector<ParameterName> names;
  /// What modules call their buffers, such as "running_mean".
  std::set<std::string> buffers;
  /// The parameters whose values go into a loss of the first window, other than under no_grad.
  std::set<std::string> feeding_loss;
  std::optional<LiveSnapshot> live_snapshot;
  /// The first update that was past a limit. Nothing of it, or after it, counts.
  std::optional<std::int64_t> cut_at;

 private:
  std::size_t sketches_ = 0;
  std::vector<DataDraw> draws_;
  std::set<std::uint64_t> trained_on_ = {0};
};

}  // namespace derail::sim::job
