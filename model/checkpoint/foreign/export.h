#pragma once

#include <optional>
#include <string>

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/format/safetensors.h"
#include "model/env/env.h"

namespace derail {

/// Streams a saved engine's master weights and rank 0's buffers to `out`, as one safetensors file
/// under the module's own names. A tied weight is stored once, and the metadata maps each of its
/// other names to it, as safetensors' save_model does. Returns the header. Does not close `out`.
SafetensorsHeader export_weights(CheckpointReader& reader, Writer& out);

struct Export {
  /// The directory of the checkpoint.
  std::string source;
  Step step = 0;
  SafetensorsHeader header;
};

/// Exports the latest checkpoint in `directory`, or that of `step`, whichever tool wrote it. The
/// file at `path` in `destination` is replaced whole and durably, or not at all. Throws
/// CheckpointDamaged rather than take an older checkpoint, and UsageError rather than replace a
/// file that belongs to any checkpoint in `directory`.
Export export_checkpoint(const Env& env, const std::string& directory, std::optional<Step> step,
                         Storage& destination, const std::string& path);

}  // namespace derail
