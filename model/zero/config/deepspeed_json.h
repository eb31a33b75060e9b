#pragma once

// DeepSpeed configs inside other JSON documents. Not a public interface.

#include "model/text/json.h"
#include "model/zero/config/deepspeed.h"

namespace derail {

/// As read_deepspeed_file.
DeepSpeedConfig read_deepspeed_config(const JsonView& config, const DeepSpeedOptions& options = {});

/// Whether a valid config leaves the accumulation to its trainer, with "auto". The accumulation
/// that it reads as is then only a stand-in.
bool leaves_accumulation_open(const JsonView& config);

/// A short config that reads back as `config` at any world size. Fields that have no effect, such
/// as the loss scale of bf16, are left out.
Json to_deepspeed_json(const EngineConfig& config);

}  // namespace derail
