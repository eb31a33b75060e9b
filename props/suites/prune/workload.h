#pragma once

// A directory that another tool wrote, and how it is pruned. See docs/scenario.schema.json.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/text/json.h"

namespace derail::props::prune {

/// A tool, or one of its ways to save.
enum class Tool : std::uint8_t {
  huggingface,
  huggingface_sharded,
  tzrec,
  torchtitan,
  deepspeed,
  deepspeed_tags,
  deepspeed_nvme,
  deepspeed_legacy,
  deepspeed_pipeline,
  orbax,
  accelerate,
  lightning,
  megatron,
  megatron_dist,
  verl,
};

enum class Harm : std::uint8_t { missing, empty, cut, flipped };

struct Damage {
  Harm harm = Harm::missing;
  /// Its path from the checkpoint.
  std::string file;
  /// For `cut`: how much of it is left.
  std::int64_t percent = 50;
};

struct Save {
  Step step = 0;
  /// Its eval result, if it has one. Smaller is better.
  std::optional<std::int64_t> loss;
  bool weights_only = false;
  /// Its tensors are NaN.
  bool diverged = false;
  /// It has the Trainer's mark of a save in progress.
  bool marked = false;
  /// A rerun wrote it, long after the others.
  bool rewritten = false;
  /// It is not there at first: the writer saves it beside the prune.
  bool by_writer = false;
  std::optional<Damage> damage;
};

struct Link {
  Step to = 0;
  /// The checkpoint that it is in, if any.
  std::optional<Step> in;
};

/// Each stands for a pair of entries, so that one could be taken for surplus.
enum class LookAlike : std::uint8_t { runs, deep_runs, seeds, backups, notes, symlinks, temporary };

/// How the results are written down. A prune can go by those up to `torn_last`.
enum class EvalStyle : std::uint8_t {
  plain,
  windows,
  quoted,
  repeated,
  no_newlines,
  torn_middle,
  trainer_log,
  torn_last,
  nested,
  some_tensors,
  other_steps,
  utf16,
  array,
  pretty,
  missing,
  dangling,
};

struct Workload {
  Tool tool = Tool::huggingface;
  std::int64_t ranks = 1;
  std::int64_t keep = 1;
  bool best = false;
  bool skip_data = false;
  /// The script adds a file of its own to each checkpoint, once the tool has saved it.
  bool own_state = false;
  EvalStyle eval_style = EvalStyle::plain;
  /// How many turns the writer may have before the prune begins.
  std::int64_t head_start = 0;
  /// In order of step, the writer's last.
  std::vector<Save> saves;
  std::vector<Link> links;
  std::vector<LookAlike> look_alikes;

  /// Null if there is none.
  const Save* save_at(Step step) const;
};

Json to_json(const Workload& workload);
/// Throws UsageError.
Workload read_workload(const JsonView& view);

}  // namespace derail::props::prune
