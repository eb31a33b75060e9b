#pragma once

#include "model/checkpoint/foreign/inventory.h"
#include "model/checkpoint/format/safetensors.h"

namespace derail {

/// Streams the weights of another tool's checkpoint to `out` as one safetensors file, and returns
/// its header. Throws UsageError, naming the tool's own converter, unless they are safetensors
/// already. Does not close `out`.
SafetensorsHeader consolidate_weights(Storage& storage, const Item& item, Writer& out);

}  // namespace derail
