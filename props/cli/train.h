#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "model/checkpoint/manager.h"
#include "props/cli/command.h"
#include "props/tools/trainer/shape.h"

namespace derail::cli {

inline constexpr std::int64_t kHeadWidth = 16;

struct TrainFlags {
  std::string data;
  std::string config;
  std::string best;
  std::string device = "cpu";
  std::optional<std::int64_t> nproc;
  std::optional<std::chrono::milliseconds> peer_timeout;
  props::TransformerShape shape;
  ManagerOptions checkpoints;
  Step steps = 1000;
  Step save_every = 100;
};

/// Needs tensors.
Result run_train_command(const TrainFlags& flags);

}  // namespace derail::cli
