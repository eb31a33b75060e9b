#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>
#include <string_view>

#include "model/checkpoint/manager.h"
#include "model/env/env.h"
#include "model/zero/config/config.h"
#include "model/zero/progress.h"
#include "props/tools/trainer/shape.h"

namespace derail::props {

/// The last tenth of a text is held out, and needs a byte to read and one to predict.
inline constexpr std::size_t kMinTextBytes = 20;

struct TrainStatus {
  /// In micro-steps.
  Step step = 0;
  /// Over all ranks, since the first step of all.
  std::int64_t tokens = 0;
  /// Of the latest batch, averaged over ranks.
  double loss = 0;
};

struct TrainOptions {
  /// At least kMinTextBytes.
  std::string_view text;
  TransformerShape shape;
  EngineConfig engine;
  ManagerOptions checkpoints;
  c10::Device device = c10::kCPU;
  /// The step at which to end, wherever the run starts.
  Step steps = 1000;
  Step save_every = 100;
  /// Called after each step. If it returns false on any rank, all save and stop.
  std::function<bool(const TrainStatus&)> keep_going = [](const TrainStatus&) { return true; };
};

struct TrainResult {
  Step first_step = 0;
  Step step = 0;
  /// On the held-out text.
  double loss = 0;
  std::uint64_t weights_digest = 0;
  /// Since the first step of all.
  Counters counters;
};

/// One rank's part in training a ByteTransformer, from the latest checkpoint if there is one. It
/// runs as well in the simulator as on real ranks. Once training has diverged it throws Error, and
/// saves nothing more.
TrainResult train(const Env& env, Collectives& collectives, const TrainOptions& options);

}  // namespace derail::props
