// Memory and traffic, measured at LibTorch's allocator and at the seam.

#include <ATen/Context.h>
#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <iostream>

#include "tests/model/zero/rig.h"

namespace derail::testing {
namespace {

struct Usage {
  std::int64_t bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t largest_bytes = 0;

  void restart() { *this = {bytes, bytes}; }
};

/// Charges each tensor's storage to the rank whose thread allocates it.
class MeteredAllocator final : public c10::Allocator {
 public:
  static inline thread_local std::shared_ptr<Usage> charged;

  c10::DataPtr allocate(std::size_t bytes) override {
    auto* block = new Block{c10::GetDefaultCPUAllocator()->allocate(bytes), charged,
                            static_cast<std::int64_t>(bytes)};
    if (charged) {
      charged->bytes += block->bytes;
      charged->peak_bytes = std::max(charged->peak_bytes, charged->bytes);
      charged->largest_bytes = std::max(charged->largest_bytes, block->bytes);
    }
    return {block->memory.get(), block, &release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  struct Block {
    c10::DataPtr memory;
    std::shared_ptr<Usage> usage;
    std::int64_t bytes;
  };

  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    if (block->usage) block->usage->bytes -= block->bytes;
  }
};

class MeteredCollectives final : public Collectives {
 public:
  explicit MeteredCollectives(Collectives& real) : real_(real) {}

  int rank() const override { return real_.rank(); }
  int world_size() const override { return real_.world_size(); }
  std::vector<std::string> exchange(std::string_view purpose, std::string message) override {
    // In elements of bf16.
    sent += static_cast<std::int64_t>(message.size()) / 2 * (world_size() - 1);
    return real_.exchange(purpose, std::move(message));
  }
  std::unique_ptr<Work> all_to_all(std::string_view purpose, const at::Tensor& received,
                                   const at::Tensor& outgoing) override {
    sent += outgoing.numel() / world_size() * (world_size() - 1);
    ++reductions;
    return real_.all_to_all(purpose, received, outgoing);
  }
  std::unique_ptr<Work> all_gather(std::string_view purpose, const at::Tensor& buffer) override {
    sent += buffer.numel() / world_size() * (world_size() - 1);
    ++gathers;
    return real_.all_gather(purpose, buffer);
  }
  std::unique_ptr<Work> broadcast(std::string_view purpose, const at::Tensor& buffer,
                                  int root) override {
    if (root == rank()) sent += buffer.numel() * (world_size() - 1);
    return real_.broadcast(purpose, buffer, root);
  }

  std::int64_t sent = 0;
  int reductions = 0;
  int gathers = 0;

 private:
  Collectives& real_;
};

constexpr int kLayers = 48;
constexpr std::int64_t kWidth = 96;
constexpr std::int64_t kLayerSize = kWidth * kWidth + kWidth;
constexpr double kParameters = kLayers * kLayerSize;

struct Footprint {
  /// Between steps, and the most at any moment of one. Activations are included.
  std::int64_t resting_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t largest_allocation_bytes = 0;
  std::int64_t elements_sent = 0;
};

class Footprints : public ::testing::Test {
 protected:
  Footprints() {
    // Storages keep a pointer to it.
    static MeteredAllocator allocator;
    c10::SetCPUAllocator(&allocator);
    // oneDNN takes its scratch space from the same allocator, and that is no tensor.
    at::globalContext().setUserEnabledMkldnn(false);
  }
  ~Footprints() override {
    at::globalContext().setUserEnabledMkldnn(true);
    c10::SetCPUAllocator(real_);
  }

  static EngineConfig bf16_adam(int stage) {
    EngineConfig config = plain_config(stage);
    config.dtype = Dtype::kBf16;
    config.optimizer = {.kind = OptimizerKind::kAdam};
    config.reduce_bucket_size = kLayerSize;
    return config;
  }

  /// Of the third update, on the rank where each figure is largest.
  static Footprint measure(const EngineConfig& config, int world_size) {
    Footprint most;
    run_ranks(world_size, [&](Collectives& real, Log& log) {
      const auto usage = MeteredAllocator::charged = std::make_shared<Usage>();
      MeteredCollectives collectives(real);
      const Mlp model(kLayers, kWidth);
      Engine engine(model.module(), config, collectives, log);
      for (int step = 0; step < 3; ++step) {
        usage->restart();
        collectives.sent = 0;
        engine.backward(engine.run_forward([&] { return model.loss(noise({1, kWidth}, step)); }));
        engine.step();
      }
      most = {std::max(most.resting_bytes, usage->bytes),
              std::max(most.peak_bytes, usage->peak_bytes),
              std::max(most.largest_allocation_bytes, usage->largest_bytes),
              std::max(most.elements_sent, collectives.sent)};
      MeteredAllocator::charged.reset();
    });
    return most;
  }

 private:
  c10::Allocator* real_ = c10::GetCPUAllocator();
};

TEST_F(Footprints, MatchTheZeroPaper) {
  for (const int world_size : {2, 8}) {
    const double paper_bytes[] = {16, 4 + 12.0 / world_size, 2 + 14.0 / world_size,
                                  16.0 / world_size};
    for (int stage = 0; stage <= 3; ++stage) {
      SCOPED_TRACE(fmt::format("stage {}, {} ranks", stage, world_size));
      const Footprint seen = measure(bf16_adam(stage), world_size);
      const double state = paper_bytes[stage] * kParameters;
      // Two buckets each way, and at stage 3 the layer in use and the next.
      const double buffers = (stage == 3 ? 6 : 4) * kLayerSize * 2;
      EXPECT_NEAR(seen.resting_bytes - buffers, state, 0.1 * state);
      EXPECT_NEAR(seen.peak_bytes - buffers, state, 0.1 * state);
      const double traffic = (stage == 3 ? 3 : 2) * kParameters * (world_size - 1) / world_size;
      EXPECT_NEAR(seen.elements_sent, traffic, 0.05 * traffic);
      std::cout << fmt::format("| {} | {} | {:.2f} | {:.2f} | {:.2f} | {:.3f} | {:.3f} |\n",
                               world_size, stage, paper_bytes[stage],
                               seen.resting_bytes / kParameters, seen.peak_bytes / kParameters,
                               traffic / kParameters, seen.elements_sent / kParameters);
    }
  }
}

TEST_F(Footprints, ASteadyStepAllocatesNothingLargerThanOneGradient) {
  for (int stage = 0; stage <= 3; ++stage) {
    for (const bool offload : {false, true}) {
      EngineConfig config = bf16_adam(stage);
      config.reduce_bucket_size = 10 * kLayerSize;
      config.offload_optimizer = offload;
      EXPECT_EQ(measure(config, 2).largest_allocation_bytes, kWidth * kWidth * 2) << stage;
    }
  }
}

TEST(Recycling, LargeGradientsReuseMemoryUnlessTheUserStillHoldsIt) {
  run_ranks(1, [](Collectives& collectives, Log& log) {
    const Mlp model(1, 512);
    EngineConfig config = plain_config(2);
    config.reduce_bucket_size = 512 * 512;
    Engine engine(model.module(), config, collectives, log);
    at::Tensor held;
    model.weights[0].register_hook([&](const at::Tensor& gradient) { held = gradient.detach(); });
    const auto next_gradient = [&](std::uint64_t seed) {
      engine.backward(model.loss(noise({1, 512}, seed)));
      return std::exchange(held, {});
    };
    next_gradient(0);
    const void* const memory = next_gradient(1).const_data_ptr();
    // Had that memory been freed, this would likely get it.
    const at::Tensor decoy = noise({512, 512}, 0);
    const at::Tensor kept = next_gradient(2);
    EXPECT_EQ(kept.const_data_ptr(), memory);
    const at::Tensor values = kept.clone();
    EXPECT_NE(next_gradient(3).const_data_ptr(), memory);
    EXPECT_TRUE(kept.equal(values));
  });
}

TEST(Prefetch, LayersThatFitStayForBackwardButNotPastAnUpdate) {
  run_ranks(2, [](Collectives& real, Log& log) {
    MeteredCollectives collectives(real);
    const Mlp model(3, 2);
    EngineConfig config = plain_config(3);
    config.stage3_prefetch_bucket_size = 1000;
    Engine engine(model.module(), config, collectives, log);
    const auto forward = [&] {
      return engine.run_forward([&] { return model.loss(noise({1, 2}, 1)); });
    };
    engine.backward(forward());
    EXPECT_EQ(collectives.gathers, 3);
    const auto before = forward().item<double>();
    engine.step();
    EXPECT_NE(forward().item<double>(), before);
  });
}

TEST(Buckets, AreReducedDuringBackwardWhateverOrderTheLayersRunIn) {
  for (int stage = 0; stage <= 3; ++stage) {
    run_ranks(2, [&](Collectives& real, Log& log) {
      MeteredCollectives collectives(real);
      const Mlp model(6, 3);
      Engine engine(model.module(), plain_config(stage), collectives, log);
      const auto reductions_before_last_layer = [&](const std::vector<std::size_t>& order) {
        int seen = -1;
        collectives.reductions = 0;
        engine.backward(engine.run_forward([&] {
          at::Tensor values = model.layer(order.front(), noise({1, 3}, 1));
          values.register_hook([&](const at::Tensor&) { seen = collectives.reductions; });
          for (const std::size_t layer : std::span(order).subspan(1)) {
            values = model.layer(layer, values);
          }
          return values.sum();
        }));
        engine.step();
        return seen;
      };
      // Each layer is a bucket. The unused ones must not hold up the rest.
      EXPECT_EQ(reductions_before_last_layer({0, 1, 2, 3}), 5) << stage;
      reductions_before_last_layer({5, 4, 3, 2, 1, 0});
      EXPECT_EQ(reductions_before_last_layer({5, 4, 3, 2, 1, 0}), 5) << stage;
    });
  }
}

}  // namespace
}  // namespace derail::testing
