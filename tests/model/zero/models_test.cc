// Whole models, awkward ones above all, against an unsharded run of torch::optim.

#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linear.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <iostream>

#include "model/zero/parts.h"
#include "props/tools/trainer/transformer.h"
#include "tests/model/zero/rig.h"

namespace derail::testing {
namespace {

double distance(const at::Tensor& a, const at::Tensor& b) {
  return a.sub(b).to(at::kDouble).norm().item<double>();
}

/// The loss of one rank's micro-batch.
using Loss = std::function<at::Tensor(int rank, int micro_step)>;
/// Fills a net, from a seed for its values.
using Build = std::function<Loss(Net& net, std::uint64_t seed)>;

void expect_like_oracle(const Build& build, const EngineConfig& config, int world_size) {
  constexpr int kMicroSteps = 8;
  Net whole;
  const Loss whole_loss = build(whole, 0);
  Unsharded oracle(whole.module(), config, world_size);
  const at::Tensor start = flat_masters(oracle);
  for (int step = 0; step < kMicroSteps; ++step) {
    for (int rank = 0; rank < world_size; ++rank) oracle.backward(whole_loss(rank, step));
    if ((step + 1) % config.gradient_accumulation_steps == 0) oracle.update();
  }
  const at::Tensor expected = flat_masters(oracle);
  ASSERT_GT(distance(expected, start), 0.01);

  run_ranks(world_size, [&](Collectives& collectives, Log& log) {
    Net net;
    // Only rank 0 starts as the oracle did.
    const Loss loss = build(net, 100 * collectives.rank());
    Engine engine(net.module(), config, collectives, log);
    for (int step = 0; step < kMicroSteps; ++step) {
      engine.backward(engine.run_forward([&] { return loss(collectives.rank(), step); }));
      engine.step();
    }
    EXPECT_LT(distance(flat_masters(engine, oracle), expected), 1e-4 * distance(expected, start));
  });
}

class AwkwardModel : public ::testing::Test {
 protected:
  static void check(const Build& build) {
    for (int stage = 0; stage <= 3; ++stage) {
      for (const int world_size : {1, 3}) {
        SCOPED_TRACE(fmt::format("stage {}, {} ranks", stage, world_size));
        EngineConfig config = plain_config(stage);
        config.gradient_accumulation_steps = world_size == 1 ? 1 : 2;
        // With decay and bias correction, updating an unused parameter would show.
        config.optimizer = {.lr = 0.01, .weight_decay = 0.5, .eps = 1e-4};
        config.offload_optimizer = world_size == 1;
        expect_like_oracle(build, config, world_size);
        if (stage < 3) continue;
        for (const std::int64_t prefetch : {0, 60, 1000}) {
          config.stage3_prefetch_bucket_size = prefetch;
          expect_like_oracle(build, config, world_size);
        }
      }
    }
  }
  static at::Tensor input(int rank, int step) { return noise({2, 5}, 1000 + 10 * step + rank); }
};

TEST_F(AwkwardModel, TiedWeightsAndALayerUsedTwice) {
  check([](Net& net, std::uint64_t seed) -> Loss {
    const at::Tensor tied = net.parameter("in.weight", noise({5, 5}, seed));
    const at::Tensor twice = net.parameter("middle.weight", noise({5, 5}, seed + 1));
    const at::Tensor once = net.parameter("other.weight", noise({5, 5}, seed + 2));
    net.parameter("out.weight", tied);
    return [=](int rank, int step) {
      at::Tensor values = input(rank, step);
      for (const at::Tensor& weight : {tied, twice, once, twice}) {
        values = at::linear(values, weight).tanh();
      }
      return values.mm(tied).square().mean();
    };
  });
}

TEST_F(AwkwardModel, FrozenEmptyAndTinyParameters) {
  check([](Net& net, std::uint64_t seed) -> Loss {
    const at::Tensor scalar = net.parameter("a.scalar", noise({}, seed));
    const at::Tensor empty = net.parameter("a.empty", noise({0, 5}, seed));
    const at::Tensor pair = net.parameter("b.pair", noise({2}, seed + 1));
    const at::Tensor frozen = net.parameter("b.frozen", noise({5, 2}, seed + 2), false);
    const at::Tensor strided = net.parameter("c.strided", noise({3, 2}, seed + 3).t());
    return [=](int rank, int step) {
      const at::Tensor rows = at::cat({input(rank, step).mul(scalar), empty});
      return rows.mm(frozen).add(pair).mm(strided).square().mean();
    };
  });
}

TEST_F(AwkwardModel, RanksUseDifferentLayersInDifferentOrders) {
  check([](Net& net, std::uint64_t seed) -> Loss {
    std::vector<at::Tensor> experts;
    for (int index = 0; index < 6; ++index) {
      experts.push_back(
          net.parameter(fmt::format("{}.weight", index), noise({5, 5}, seed + index)));
    }
    // The last is never used, and every fourth micro-batch of a rank uses none.
    return [=](int rank, int step) {
      at::Tensor values = input(rank, step);
      for (int hop = 0; hop < (rank + step + 1) % 4; ++hop) {
        values = at::linear(values, experts[(step + hop * (2 * rank + 1)) % 5]).tanh();
      }
      return values.square().mean();
    };
  });
}

TEST_F(AwkwardModel, SparseGradientsAndViewsOfParameters) {
  check([](Net& net, std::uint64_t seed) -> Loss {
    const at::Tensor table = net.parameter("table.weight", noise({7, 5}, seed));
    const at::Tensor left = net.parameter("left.weight", noise({4, 5}, seed + 1));
    const at::Tensor right = net.parameter("right.weight", noise({1, 5}, seed + 2));
    return [=](int rank, int step) {
      const at::Tensor early_view = left.narrow(0, 1, 2);
      const at::Tensor rows = at::full({2}, (rank + step) % 7, at::kLong);
      const at::Tensor values = at::embedding(table, rows, -1, false, /*sparse=*/true);
      return values.mul(early_view).mm(at::cat({left, right})).square().mean();
    };
  });
}

TEST_F(AwkwardModel, ActivationCheckpointing) {
  check([](Net& net, std::uint64_t seed) -> Loss {
    const at::Tensor first = net.parameter("first.weight", noise({5, 5}, seed));
    const at::Tensor inner = net.parameter("inner.weight", noise({5, 5}, seed + 1));
    const at::Tensor last = net.parameter("last.weight", noise({5, 5}, seed + 2));
    return [=](int rank, int step) {
      const auto block = [=](const at::Tensor& values) { return values.mm(inner).tanh(); };
      return checkpointed(block, input(rank, step).mm(first)).mm(last).square().mean();
    };
  });
}

TEST(LargeParameters, GetBucketsOfTheirOwn) {
  const Build build = [](Net& net, std::uint64_t seed) -> Loss {
    const at::Tensor even = net.parameter("even.weight", noise({513, 514}, seed).div(16));
    const at::Tensor bias = net.parameter("even.bias", noise({513}, seed + 1));
    const at::Tensor odd = net.parameter("odd.weight", noise({515, 513}, seed + 2).div(16));
    return [=](int rank, int step) {
      const at::Tensor hidden = at::linear(noise({1, 514}, 10 * step + rank), even, bias);
      return at::linear(hidden.tanh(), odd).square().mean();
    };
  };
  for (int stage = 0; stage <= 3; ++stage) {
    EngineConfig config = plain_config(stage);
    config.reduce_bucket_size = 200'000;
    config.optimizer.momentum = 0.5;
    expect_like_oracle(build, config, 2);
  }
}

TEST(StockLayers, TrainUnchangedWithTheSameLossesAtEveryStage) {
  for (const Dtype dtype : {Dtype::kFp32, Dtype::kBf16}) {
    std::vector<std::vector<float>> losses(4);
    for (int stage = 0; stage <= 3; ++stage) {
      EngineConfig config = plain_config(stage);
      config.dtype = dtype;
      config.optimizer.lr = 0.02;
      run_ranks(2, [&](Collectives& collectives, Log& log) {
        const std::vector<float> own = train_stock_layers(config, collectives, log);
        if (collectives.rank() == 0) losses[stage] = own;
      });
    }
    ASSERT_FALSE(losses[0].empty());
    EXPECT_LT(losses[0].back(), losses[0].front() / 2);
    EXPECT_THAT(losses, ::testing::Each(losses[0]));
  }
}

/// Fifty updates of a transformer whose output layer is its embedding. The engine and the oracle
/// each run on their own weights throughout.
class TiedTransformer : public ::testing::TestWithParam<Dtype> {
 protected:
  static constexpr int kUpdates = 50;
  static constexpr int kWorldSize = 2;
  static constexpr int kGas = 2;
  static constexpr props::TransformerShape kShape{
      .layers = 2, .width = 16, .heads = 2, .context = 8};

  TiedTransformer() {
    double first_loss = 0;
    double last_loss = 0;
    for (int step = 0; step < kUpdates * kGas; ++step) {
      for (int rank = 0; rank < kWorldSize; ++rank) {
        const at::Tensor loss = whole_.loss(batch(rank, step));
        (step == 0 ? first_loss : last_loss) = loss.item<double>();
        oracle_.backward(loss);
      }
      if ((step + 1) % kGas != 0) continue;
      const at::Tensor before = flat_masters(oracle_);
      oracle_.update();
      path_ += distance(flat_masters(oracle_), before);
    }
    EXPECT_LT(last_loss, 0.7 * first_loss);
  }

  static EngineConfig config(int stage) {
    EngineConfig config = plain_config(stage);
    config.dtype = GetParam();
    config.loss_scale.loss_scale = 256;
    config.gradient_accumulation_steps = kGas;
    config.gradient_clipping = 1;
    config.reduce_bucket_size = 3000;
    config.stage3_param_persistence_threshold = 64;
    // The keys' bias has a true gradient of 0. A tiny eps would make full steps of its rounding.
    config.optimizer = {.lr = 3e-3, .weight_decay = 0.1, .eps = 1e-4};
    return config;
  }

  static at::Tensor batch(int rank, int step) {
    return noise({2, 9}, 10 * step + rank).mul(4).add('e').to(at::kLong);
  }

  /// To first order: a gradient is rounded once for each micro-batch and rank, and the weights that
  /// it is taken at once more, each time by the dtype's unit. Each update rounds the masters.
  double tolerance() const {
    const int digits = GetParam() == Dtype::kFp32 ? 24 : GetParam() == Dtype::kFp16 ? 11 : 8;
    return (kGas + kWorldSize + 1) * std::ldexp(path_, -digits) +
           kUpdates * std::ldexp(flat_masters(oracle_).norm().item<double>(), -24);
  }

  double drift(int stage, const EngineParts& parts = {}) const {
    double result = NAN;
    run_ranks(kWorldSize, [&](Collectives& collectives, Log& log) {
      const props::ByteTransformer model(kShape, /*seed=*/collectives.rank());
      Engine engine(model.module(), config(stage), collectives, log, parts);
      for (int step = 0; step < kUpdates * kGas; ++step) {
        engine.zero_grad();
        engine.backward(engine.run_forward([&] { return model.loss(batch(engine.rank(), step)); }));
        engine.step();
      }
      EXPECT_EQ(engine.counters().applied_updates(), kUpdates);
      result = distance(flat_masters(engine, oracle_), flat_masters(oracle_));
    });
    std::cout << fmt::format("stage {}: drift {:.1e} of the path, tolerance {:.1e}\n", stage,
                             result / path_, tolerance() / path_);
    return result;
  }

 private:
  props::ByteTransformer whole_{kShape, /*seed=*/0};
  Unsharded oracle_{whole_.module(), config(0), kWorldSize};
  /// The length of the way that the oracle's weights went.
  double path_ = 0;
};

TEST_P(TiedTransformer, FollowsTheOracleAtEveryStage) {
  for (int stage = 0; stage <= 3; ++stage) EXPECT_LT(drift(stage), tolerance()) << stage;

  EngineParts loses_micro_batches;
  loses_micro_batches.sum = [](const EngineContext&, const SumJob& job) {
    kernels::sum(job.shard, job.slots, {.tally = job.options.tally});
  };
  EXPECT_GT(drift(2, loses_micro_batches), tolerance());
}

INSTANTIATE_TEST_SUITE_P(Dtypes, TiedTransformer,
                         ::testing::Values(Dtype::kFp32, Dtype::kBf16, Dtype::kFp16),
                         [](const auto& test) { return std::string(dtype_name(test.param)); });

}  // namespace
}  // namespace derail::testing
