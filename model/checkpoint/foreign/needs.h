#pragma once

// What each tool needs of one checkpoint in order to resume from it.

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/layouts.h"

namespace derail {

/// What a checkpoint's files say about it.
struct Contents {
  /// As DeepSpeed or Lightning counts.
  std::optional<Step> step;
  /// False where the tool may save the weights alone, and did.
  bool has_optimizer = true;
  /// Whether each rank has its random state, if it says how many there were.
  std::optional<bool> has_all_ranks;
  /// The checkpoints that its tool took for the best, as paths.
  std::vector<std::string> best;
};

struct Judgement {
  /// Names a file. Empty if nothing is wrong.
  std::string problem;
  /// The file that its tool writes last is there, so a problem is damage, not a save in progress.
  bool is_finished = false;
  Contents contents;
};

/// Judges a checkpoint by itself, with CheckDepth::structure. siblings.h has the other half.
Judgement judge_checkpoint(Storage& storage, Origin layout, const Folder& folder);

}  // namespace derail
