#pragma once

// A workload of the train suite. docs/scenario.schema.json gives its JSON form.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/retention.h"
#include "model/text/json.h"
#include "model/zero/config/config.h"
#include "props/harness/suite.h"
#include "props/suites/zero/model_spec.h"

namespace derail::props::train {

/// What must stay the same for a resume to go on bit for bit.
struct Shape {
  int world = 1;
  int stage = 0;
  std::int64_t gas = 1;

  bool operator==(const Shape&) const = default;
};

/// As "2 ranks at stage 3, gas 4".
std::string to_string(const Shape& shape);

enum class StopKind : std::uint8_t { kill, power_loss, throw_error };

/// Ends a job, once. The next job resumes from whatever it finds.
struct Stop {
  /// The micro-steps that have been made, and saved if they are due.
  Step after = 0;
  StopKind by = StopKind::kill;
  /// These hold for the jobs that follow.
  std::optional<int> world;
  std::optional<int> stage;
  std::optional<std::int64_t> gas;

  bool reshapes() const { return world || stage || gas; }
};

struct Workload {
  int world = 2;
  EngineConfig config;
  ModelSpec model{.kind = ModelKind::mlp};
  Step micro_steps = 4;
  /// After which micro-steps it saves, and in which the last rank's gradient has an inf.
  std::vector<Step> saves;
  std::vector<Step> overflows;
  bool async = false;
  std::int64_t keep_checkpoint_max = 0;
  /// Writes the loss of each saved step to the eval file, and keeps the smallest.
  bool keep_best = false;
  /// Rank 0 pins this step's checkpoint from its save to the end of the job.
  std::optional<Step> pin;
  std::int64_t block_bytes = 1 << 20;
  std::vector<Stop> stops;
  /// The loss is scaled by a draw from LibTorch's default generator. Ranks would share that, so it
  /// takes jobs of one rank.
  bool default_generator = false;
  /// A job that comes to the end loads the weights of its last save, to fine-tune from.
  bool load_weights = false;

  Shape first_shape() const { return {world, config.stage, config.gradient_accumulation_steps}; }
  RetentionPolicy retention() const;
  bool has_one_rank() const;
};

/// Throws UsageError.
Workload read_workload(const JsonView& view);
/// Leaves out what has its default.
Json to_json(const Workload& workload);

Workload draw_workload(Draw& draw, const SearchSpace& space);
std::vector<sim::Fault> draw_faults(Draw& draw, const Workload& workload, sim::Profile profile);
std::vector<Workload> simpler_workloads(const Workload& workload);

}  // namespace derail::props::train
