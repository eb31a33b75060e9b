#pragma once

// DeepSpeed's JSON config. docs/config.md says what becomes of each key.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/zero/config/config.h"

namespace derail {

/// What a config may depend on, but does not say.
struct DeepSpeedOptions {
  /// Unset, it is what the three batch sizes imply if all are given. Otherwise it is
  /// `usual_world_size` if train_batch_size can be split that way, and 1 if not.
  std::optional<std::int64_t> world_size;
  std::int64_t usual_world_size = 1;
  /// Replaces the config's, and with it train_batch_size.
  std::optional<std::int64_t> gradient_accumulation_steps;
  /// The updates of the whole run, for a total_num_steps of "auto".
  std::int64_t total_steps = 1000;
};

struct DeepSpeedConfig {
  EngineConfig engine;
  std::int64_t world_size = 1;
  /// For the user to see, a line each: what was assumed, and which keys are not used.
  std::vector<std::string> notes;
};

/// Throws UsageError, naming the key, for one that is misspelt, malformed, or would change the
/// result and is not supported.
DeepSpeedConfig read_deepspeed_file(const std::string& path, const DeepSpeedOptions& options = {});

}  // namespace derail
