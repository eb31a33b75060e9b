#pragma once

// DeepSpeed configs inside other JSON documents. Not a public interface.

#include "model/text/json.h"
#include "model/zero/config/deepspeed.h"

namespace derail {

/// As read_deepspeed_file.
DeepSpeedConfig read_deepspeed_config(const JsonView& config, const DeepSpeedOptions& options = {});

/// A short config that reads back as `config` at any world size. Fields that have no effect, such
/// as the loss scale of bf16, are left out.
Json to_deepspeed_json(const EngineConfig& config);

}  // namespace derail
