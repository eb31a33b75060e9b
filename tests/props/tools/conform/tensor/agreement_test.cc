// The reference against DeepSpeed's recorded training of one MLP. docs/engine.md has the result.

#include <ATen/ops/linear.h>
#include <ATen/ops/mse_loss.h>
#include <ATen/ops/tensor.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <torch/nn/module.h>

#include "model/zero/config/deepspeed_json.h"
#include "model/zero/engine.h"
#include "sim/tensor/ranks.h"
#include "tests/support/paths.h"

namespace derail {
namespace {

const Json& recording() {
  static const Json document =
      read_json_file(testing::source_path("fixtures/conform/deepspeed-mlp.json"));
  return document;
}

std::int64_t size_of(const char* name) { return recording()["sizes"][name]; }
at::Tensor tensor_of(const Json& values) { return at::tensor(values.get<std::vector<float>>()); }

class Mlp : public torch::nn::Module {
 public:
  Mlp() {
    add_layer("0", size_of("hidden"));
    add_layer("2", size_of("outputs"));
  }

  at::Tensor forward(const at::Tensor& inputs) const {
    return at::linear(at::linear(inputs, weights_[0], biases_[0]).tanh(), weights_[1], biases_[1]);
  }

 private:
  void add_layer(const std::string& name, std::int64_t outputs) {
    const Json& initial = recording()["weights"];
    const auto layer = register_module(name, std::make_shared<torch::nn::Module>());
    weights_.push_back(layer->register_parameter(
        "weight", tensor_of(initial[name + ".weight"]).view({outputs, -1}).clone()));
    biases_.push_back(layer->register_parameter("bias", tensor_of(initial[name + ".bias"])));
  }

  std::vector<at::Tensor> weights_;
  std::vector<at::Tensor> biases_;
};

/// The largest differences from the recording.
struct Distance {
  double learning_rate = 0;
  double loss = 0;
  double weight = 0;
  int clipped_updates = 0;
};

void widen(double& largest, double difference) {
  if (!(std::abs(difference) <= largest)) largest = std::abs(difference);
}

Distance train_rank(const Json& run, const EngineConfig& config, const Env& env,
                    Collectives& collectives) {
  auto engine = initialize(std::make_shared<Mlp>(), config, collectives, env.log);
  const auto batches_of = [&](const char* name, const char* width) {
    const std::int64_t rows = config.train_micro_batch_size_per_gpu;
    return tensor_of(recording()[name]).view({-1, size_of("world"), rows, size_of(width)});
  };
  const at::Tensor inputs =
      batches_of("inputs", "inputs").to(config.dtype == Dtype::kBf16 ? at::kBFloat16 : at::kFloat);
  const at::Tensor targets = batches_of("targets", "outputs");

  Distance distance;
  std::size_t update = 0;
  for (std::int64_t batch = 0; batch < inputs.size(0); ++batch) {
    const at::Tensor outputs = engine.forward(inputs[batch][engine.rank()]);
    const at::Tensor loss = at::mse_loss(outputs.to(at::kFloat), targets[batch][engine.rank()]);
    widen(distance.loss, loss.item<double>() - run["losses_of_rank_0"][batch].get<double>());
    const bool updates = engine.is_gradient_accumulation_boundary();
    if (updates) {
      widen(distance.learning_rate,
            engine.learning_rate() - run["learning_rates"][update++].get<double>());
    }
    engine.backward(loss);
    engine.step();
    if (updates && engine.gradient_norm() > config.gradient_clipping) ++distance.clipped_updates;
  }
  for (const auto& [name, values] : run["master_weights"].items()) {
    const at::Tensor difference = engine.master_weights(name).flatten().sub(tensor_of(values));
    widen(distance.weight, difference.abs().max().item<double>());
  }
  return distance;
}

Distance train(const Json& run, const EngineConfig& config) {
  Distance distance;
  sim::World world(1);
  sim::start_tensor_ranks(world, static_cast<int>(size_of("world")),
                          [&](const Env& env, Collectives& collectives) {
                            const Distance own = train_rank(run, config, env, collectives);
                            if (collectives.rank() == 0) distance = own;
                          });
  EXPECT_EQ(world.run().problems(), "");
  return distance;
}

class AgreementWithDeepSpeed : public ::testing::TestWithParam<int> {
 protected:
  const Json& run_ = recording()["runs"][GetParam()];
  EngineConfig config_ = read_deepspeed_config(JsonView(run_["config"], "recording")).engine;
  /// Weights are near 1 and their rates add up to 0.6. In fp32, each of the 10 updates may round
  /// a weight by 2^-23. In bf16, where sums are taken in another order, a step may be off by 2^-8.
  double tolerance_ = config_.dtype == Dtype::kFp32 ? 10 * 0x1p-23 : 0.6 * 0x1p-8;
};

TEST_P(AgreementWithDeepSpeed, HoldsForRatesLossesAndWeights) {
  const Distance distance = train(run_, config_);
  RecordProperty("weight_distance", fmt::format("{:.1e}", distance.weight));
  EXPECT_LE(distance.learning_rate, 1e-8);
  EXPECT_LE(distance.weight, tolerance_);
  // A master weight that differs at all may round to the next bf16 number.
  EXPECT_LE(distance.loss, 4 * tolerance_);
  EXPECT_THAT(distance.clipped_updates, ::testing::AllOf(::testing::Gt(1), ::testing::Lt(9)));
}

TEST_P(AgreementWithDeepSpeed, IsLostWithAnotherClipDecayOrSchedule) {
  std::vector<EngineConfig> others(3, config_);
  others[0].gradient_clipping = 0;
  others[1].optimizer.weight_decay = 0;
  others[2].schedule.total_num_steps += 1;
  for (const EngineConfig& other : others) EXPECT_GT(train(run_, other).weight, 2 * tolerance_);
}

INSTANTIATE_TEST_SUITE_P(Recorded, AgreementWithDeepSpeed, ::testing::Range(0, 8), [](auto info) {
  return fmt::format("{}_stage{}", info.param < 4 ? "fp32" : "bf16", info.param % 4);
});

}  // namespace
}  // namespace derail
