#pragma once

// How each tool's checkpoints are recognised. docs/ckpt-layouts.md has the table.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/foreign/folder.h"

namespace derail {

enum class Origin : std::uint8_t {
  derail,
  tzrec,
  torchtitan,
  huggingface,
  deepspeed,
  orbax,
  accelerate,
  lightning,
  megatron,
  verl,
};

std::string_view to_string(Origin layout);

inline constexpr std::string_view kDeepSpeedLatestFile = "latest";
/// Megatron's and verl's.
inline constexpr std::string_view kIterationFile = "latest_checkpointed_iteration.txt";
inline constexpr const char* kTrainerStateFile = "trainer_state.json";
/// The Trainer has this in a checkpoint while it saves on SIGTERM.
inline constexpr const char* kUnfinishedFile = "checkpoint-is-incomplete.txt";
/// With NVMe offload, DeepSpeed copies the optimizer's state here, after its other files.
inline constexpr std::string_view kOffloadFolder = "offloaded_tensors/";
inline constexpr const char* kOrbaxCommitFile = "commit_success.txt";
inline constexpr const char* kOrbaxMetadataFile = "_CHECKPOINT_METADATA";
inline constexpr std::string_view kOrbaxTemporary = ".orbax-checkpoint-tmp";

struct NameMatch {
  /// Never Origin::derail, which has tzrec's names and is known by its manifest.
  Origin layout = Origin::tzrec;
  /// Nothing for a name that only starts like a checkpoint's.
  std::optional<Step> step;
  /// The name that its tool gives a save in progress.
  bool temporary = false;
};

/// The tool that gives such names by default. What a directory holds may overrule it.
std::optional<NameMatch> match_name(std::string_view name);

/// The layout that the names directly in a directory show. Only for tools that let the user name
/// the directory.
std::optional<Origin> match_structure(const std::vector<std::string>& names);

/// Digits, and nothing else.
std::optional<Step> parse_step(std::string_view digits);

/// The number that follows the last `word` in `name`, or 0.
Step number_after(std::string_view name, std::string_view word);

/// `name` with '#' for each number that changes as a run goes on: one after a word such as "step"
/// or "epoch", a metric with a decimal point, or `step` itself. Checkpoints take each other's place
/// only if they agree in this, which "fold1" and "fold2" do not.
std::string series_of(std::string_view name, Step step);

/// Whether a folder has any of Orbax's files. Its name, a bare number, proves nothing.
bool looks_like_orbax(const Folder& folder);

/// A file that shows that the folder has checkpoints inside it, as a run's folder does.
std::optional<std::string> nested_checkpoint(const Folder& folder, Origin layout);

/// The files without which it does not look complete.
std::vector<std::string> completion_marks(const Folder& folder);

}  // namespace derail
