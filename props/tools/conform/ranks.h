#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "model/text/json.h"
#include "props/tools/conform/target.h"

namespace derail::props::conform {

struct RankOptions {
  /// "deepspeed", "fsdp2", "ddp", or the path of a driver.
  std::string framework;
  std::string python = "python3";
  int world = 2;
  std::string device = "cpu";
  /// The path of the user's config, or empty.
  std::string config_file;
  /// Fixes the accumulation of a search, whatever the config says.
  std::optional<std::int64_t> gas;
  /// A run that takes longer has hung.
  std::chrono::milliseconds hang_after = std::chrono::seconds(30);
};

/// Starts a driver for each rank, and speaks docs/conform-protocol.md with them. They live until
/// one hangs or dies, and are then started again. Throws Error, saying what to install, if they
/// cannot start.
std::unique_ptr<Target> start_ranks(const RankOptions& options);

}  // namespace derail::props::conform
