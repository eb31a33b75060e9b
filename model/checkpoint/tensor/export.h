#pragma once

#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/safetensors.h"
#include "model/env/storage.h"

namespace derail {

/// Streams a saved engine's master weights and rank 0's buffers to `out`, as one safetensors file
/// under the module's own names. A tied weight is stored once, and the metadata maps each of its
/// other names to it, as safetensors' save_model does. Returns the header. Does not close `out`.
SafetensorsHeader export_weights(CheckpointReader& reader, Writer& out);

}  // namespace derail
