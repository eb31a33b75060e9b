#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "props/cli/command.h"
#include "props/tools/conform/ranks.h"

namespace derail::cli {

struct LoopArguments {
  std::string ops;
  std::string config;
  std::optional<std::int64_t> stage;
  std::optional<std::int64_t> world;
  std::optional<std::int64_t> gas;
  std::int64_t repeat = 1;
  props::conform::RankOptions against;
};

/// Needs tensors.
Result run_loop_command(const LoopArguments& arguments);

}  // namespace derail::cli
