#pragma once

// Working on a model directory with no manager and no ranks. All of it is safe beside a running
// trainer. Env::peers is not used.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/retention.h"
#include "model/env/env.h"

namespace derail {

/// "model.ckpt-<step>".
std::string checkpoint_name(Step step);
/// The step of exactly such a name.
std::optional<Step> step_of_name(std::string_view name);

enum class EntryState : std::uint8_t {
  complete,      ///< A valid manifest, with every file that it lists there at its size.
  damaged,       ///< The manifest is invalid, or a file is missing or has another size.
  newer_format,  ///< Written by a later version.
  no_manifest,   ///< Well named, but not provably ours: another tool's, perhaps.
  leftover,      ///< Of a save or a prune of ours that has not finished, and may never.
  ignored,       ///< Named much like a checkpoint, or a symlink or a file with the name of one.
};

/// As "no manifest".
std::string_view to_string(EntryState state);

struct SurveyEntry {
  /// Relative to the model directory.
  std::string name;
  EntryState state = EntryState::ignored;
  /// `path` is always set, `step` is -1 if there is none, and the rest needs a valid manifest.
  CheckpointInfo info;
  /// Why it is passed over, naming the file at fault. Empty if it is complete.
  std::string problem;
};

struct Survey {
  /// In order of step, then name.
  std::vector<SurveyEntry> entries;

  /// In the order of their commits, oldest first.
  std::vector<CheckpointInfo> complete() const;
};

/// Reads manifests and sizes, not data. A directory that does not exist is empty.
Survey survey_directory(const Env& env, const std::string& model_dir);

/// The checkpoint at `path`, whatever its name; or, if `path` is a model directory, its latest.
/// Throws CheckpointDamaged if `path` itself is a damaged checkpoint.
std::optional<CheckpointInfo> find_checkpoint(const Env& env, const std::string& path);

/// Opens the checkpoint whose directory is `path`. Throws CheckpointGone if there is none,
/// CheckpointDamaged if it is not complete, and UsageError if its format is newer.
std::unique_ptr<CheckpointReader> open_checkpoint(const Env& env, const std::string& path);

/// Reads every byte, in bounded memory. Returns a message for each damaged file.
std::vector<std::string> verify_checkpoint(CheckpointReader& reader);

struct PruneReport {
  /// Why the pass stopped or left work undone. Empty if it went well.
  std::string error;
  /// What it saw and decided. A manager's pass leaves these empty when the names alone show that
  /// there is nothing to do.
  Survey survey;
  std::vector<Verdict> verdicts;
  /// The steps that it removed, or in a dry run would remove. Two jobs may both name one.
  std::vector<Step> removed;
  std::vector<std::string> warnings;

  bool ok() const { return error.empty(); }
};

enum class PruneMode : std::uint8_t { remove, dry_run };

/// One pass. Leftovers are only reported, in the survey. Throws UsageError for a bad policy; every
/// other failure is in the report.
PruneReport prune_directory(const Env& env, const std::string& model_dir,
                            const RetentionPolicy& policy, PruneMode mode);

}  // namespace derail
