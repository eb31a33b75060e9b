// The engine's calls, one by one. The zero suite covers their sequences.

#include "model/zero/engine.h"

#include <ATen/core/Generator.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <c10/core/InferenceMode.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "model/zero/layout.h"
#include "tests/model/zero/rig.h"
#include "tests/support/tensor/same_bits.h"

namespace derail::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

auto refused(const std::string& words) {
  return ::testing::ThrowsMessage<UsageError>(HasSubstr(words));
}

struct Trainer {
  Trainer(const EngineConfig& config, Collectives& collectives, Log& log)
      : engine(model.module(), config, collectives, log) {}

  at::Tensor loss() {
    const at::Tensor input = noise({2, 5}, 0).uniform_(-1, 1, engine.generator());
    return engine.run_forward([&] { return model.loss(input); });
  }
  void train(int micro_steps) {
    for (int step = 0; step < micro_steps; ++step) {
      engine.backward(loss());
      engine.step();
    }
  }

  Mlp model{3, 5};
  Engine engine;
};

class EachStage : public ::testing::TestWithParam<int> {
 protected:
  void with_trainer(const std::function<void(Trainer&)>& body) {
    warnings = run_ranks(2, [&](Collectives& collectives, Log& log) {
      Trainer trainer(config, collectives, log);
      body(trainer);
    });
  }

  EngineConfig config = plain_config(GetParam());
  std::vector<std::string> warnings;
};
INSTANTIATE_TEST_SUITE_P(Engine, EachStage, ::testing::Range(0, 4));

TEST_P(EachStage, RefusedCallsChangeNothing) {
  with_trainer([](Trainer& trainer) {
    Engine& engine = trainer.engine;
    engine.backward(trainer.loss());
    const Progress before = engine.progress();
    EXPECT_THAT([&] { engine.backward(at::ones({2})); }, refused("one floating-point element"));
    EXPECT_THAT([&] { engine.run_forward([&] { engine.step(); }); }, refused("inside a forward"));
    EXPECT_THAT([&] { engine.master_weights("1.wieght"); }, refused("1.weight"));
    EXPECT_THAT([&] { (void)engine.gather({at::ones({2})}); }, refused("no parameter"));
    EXPECT_THAT([&] { engine.finish_restore({}); }, refused("begin_restore"));
    EXPECT_THAT([&] { trainer.loss().backward(); }, ::testing::Throws<UsageError>());
    {
      const EngineScope scope = engine.no_sync();
      EXPECT_THAT([&] { engine.step(); }, refused("no_sync"));
      EXPECT_THAT([&] { engine.state(); }, refused("no_sync"));
    }
    EXPECT_EQ(engine.progress(), before);
    engine.step();
    EXPECT_EQ(engine.counters().applied_updates(), 1);
  });
}

TEST_P(EachStage, ABackwardThatBrokeOffLeavesTheEngineUnusable) {
  with_trainer([](Trainer& trainer) {
    const at::Tensor loss = trainer.loss();
    trainer.engine.backward(loss);
    EXPECT_THROW(trainer.engine.backward(loss), c10::Error);
    EXPECT_THAT([&] { trainer.engine.step(); }, refused("broke off"));
    EXPECT_THAT([&] { trainer.engine.state(); }, refused("broke off"));
  });
}

TEST_P(EachStage, AStepMakesOlderGraphsStale) {
  with_trainer([](Trainer& trainer) {
    const at::Tensor stale = trainer.loss();
    trainer.train(1);
    EXPECT_THAT([&] { trainer.engine.backward(stale); },
                ::testing::ThrowsMessage<c10::Error>(HasSubstr("modified by an inplace")));
  });
}

TEST_P(EachStage, GatherShowsTheCurrentWeights) {
  config.dtype = Dtype::kBf16;
  with_trainer([](Trainer& trainer) {
    const at::Tensor& weight = trainer.model.weights[1];
    const EngineScope scope = trainer.engine.gather({weight});
    const at::Tensor before = weight.clone();
    trainer.train(1);
    EXPECT_FALSE(same_bits(weight.clone(), before));
    EXPECT_TRUE(
        same_bits(weight.clone(), trainer.engine.master_weights("1.weight").to(at::kBFloat16)));
  });
}

TEST_P(EachStage, EvaluatesUnderInferenceModeAndTrainsOn) {
  with_trainer([](Trainer& trainer) {
    const auto evaluate = [&] {
      const c10::InferenceMode inference;
      const auto loss = [&] { return trainer.model.loss(noise({9, 5}, 1)); };
      return trainer.engine.run_forward(loss).item<double>();
    };
    const double before = evaluate();
    trainer.train(3);
    EXPECT_LT(evaluate(), before);
  });
}

TEST_P(EachStage, ALossWithNoGraphIsReportedOnce) {
  with_trainer([](Trainer& trainer) {
    const std::uint64_t before = trainer.engine.weights_digest();
    for (int step = 0; step < 2; ++step) {
      trainer.engine.backward(trainer.loss().detach());
      trainer.engine.step();
    }
    EXPECT_EQ(trainer.engine.weights_digest(), before);
  });
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("no gradient"), HasSubstr("no gradient")));
}

TEST_P(EachStage, BuffersAreNotRoundedWithTheWeights) {
  config.dtype = Dtype::kBf16;
  run_ranks(2, [&](Collectives& collectives, Log& log) {
    Mlp model(1, 2);
    const at::Tensor frequencies = model.buffer("0.inv_freq", noise({8}, collectives.rank()));
    const Engine engine(model.module(), config, collectives, log);
    EXPECT_TRUE(same_bits(frequencies, noise({8}, 0)));
  });
}

TEST_P(EachStage, AnOverflowAtTheSmallestScaleWarnsOnce) {
  config.dtype = Dtype::kFp16;
  config.loss_scale = {.initial_scale_power = 2, .hysteresis = 1, .min_loss_scale = 2};
  const auto overflow = [&](int updates) {
    return run_ranks(2, [&](Collectives& collectives, Log& log) {
      Net net;
      const at::Tensor weight = net.parameter("a.weight", at::ones({3}));
      Engine engine(net.module(), config, collectives, log);
      for (int update = 0; update < updates; ++update) {
        engine.backward(engine.run_forward([&] { return weight.to(at::kFloat).sum().mul(1e6); }));
        engine.step();
      }
    });
  };
  EXPECT_THAT(overflow(1), ElementsAre());
  EXPECT_THAT(overflow(4), ElementsAre(HasSubstr("update 2 overflowed at min_loss_scale (2)")));
}

TEST_P(EachStage, BuffersStartAsRankZeros) {
  config.buffer_dtype = Dtype::kBf16;
  run_ranks(3, [&](Collectives& collectives, Log& log) {
    Mlp model(1, 2);
    const int value = 7 + collectives.rank();
    const at::Tensor mean = model.buffer("0.mean", at::full({2, 3}, value + 0.5).t());
    const at::Tensor count = model.buffer("0.count", at::full({}, value, at::kLong));
    const Engine engine(model.module(), config, collectives, log);
    EXPECT_TRUE(same_bits(mean, at::full({3, 2}, 7.5, at::kBFloat16)));
    EXPECT_EQ(count.item<int>(), 7);
  });
}

TEST_P(EachStage, GroupsHaveTheirOwnRates) {
  config.optimizer.groups = {{.names = {"*.bias"}, .lr = 0.25}};
  config.reduce_bucket_size = 1000;
  run_ranks(2, [&](Collectives& collectives, Log& log) {
    Net net;
    const at::Tensor weight = net.parameter("a.weight", at::zeros({3}));
    const at::Tensor bias = net.parameter("a.bias", at::zeros({1}));
    Engine engine(net.module(), config, collectives, log);
    engine.backward(engine.run_forward([&] { return weight.sum().add(bias.sum()); }));
    engine.step();
    EXPECT_EQ(engine.gradient_norm(), 2);
    EXPECT_EQ(engine.learning_rate("a.bias"), 0.25);
    EXPECT_TRUE(same_bits(engine.master_weights("a.weight"), at::full({3}, -1.0)));
    EXPECT_TRUE(same_bits(engine.master_weights("a.bias"), at::full({1}, -0.25)));
  });
}

TEST_P(EachStage, StateHasEachElementOnceAndRefusesWhatDoesNotFit) {
  config.gradient_accumulation_steps = 2;
  config.optimizer = {};
  std::map<StateKind, std::int64_t> elements;
  with_trainer([&](Trainer& trainer) {
    Engine& engine = trainer.engine;
    trainer.train(3);
    const EngineState state = engine.state();
    for (const Piece& piece : state.pieces) elements[piece.kind] += piece.values.numel();

    const auto restore_with = [&](const std::function<void(StateSummary&)>& change) {
      return [&, change] {
        StateSummary saved = state.summary;
        change(saved);
        engine.begin_restore(saved);
      };
    };
    EXPECT_THAT(restore_with([](auto& saved) { saved.gradient_accumulation_steps = 3; }),
                refused("gradient_accumulation_steps 3"));
    EXPECT_THAT(restore_with([](auto& saved) { saved.moments = 0; }), refused("SGD"));
    EXPECT_THAT(restore_with([](auto& saved) { saved.parameters[1].shape = {6}; }),
                refused("\"0.bias\" has shape [6] there and [5] here"));
    EXPECT_EQ(engine.state().summary, state.summary);
    engine.begin_restore(state.summary);
    EXPECT_THAT([&] { engine.step(); }, refused("restore was begun"));
  });
  EXPECT_EQ(elements[StateKind::weights], 90);
  EXPECT_EQ(elements[StateKind::second_moment], 90);
  EXPECT_EQ(elements[StateKind::gradient], GetParam() <= 1 ? 180 : 90);
}

TEST(Engine, TheDigestFollowsTheWeightsAlone) {
  std::set<std::uint64_t> before;
  std::set<std::uint64_t> after;
  for (int stage = 0; stage <= 3; ++stage) {
    run_ranks(stage + 1, [&](Collectives& collectives, Log& log) {
      Trainer trainer(plain_config(stage), collectives, log);
      before.insert(trainer.engine.weights_digest());
      trainer.train(1);
      after.insert(trainer.engine.weights_digest());
    });
  }
  EXPECT_EQ(before.size(), 1U);
  EXPECT_EQ(after.size(), 4U);
}

TEST(Engine, KeepsTheDefaultGeneratorOnceAdopted) {
  run_ranks(1, [](Collectives& collectives, Log& log) {
    Trainer trainer(plain_config(0), collectives, log);
    const auto draw = [] { return at::dropout(at::ones({64}), 0.5, /*train=*/true); };
    trainer.engine.adopt_default_generator();
    draw();
    const EngineState state = trainer.engine.state();
    const at::Tensor expected = draw();
    trainer.engine.begin_restore(state.summary);
    trainer.engine.finish_restore(state.generators);
    EXPECT_TRUE(same_bits(draw(), expected));
  });
}

TEST(Engine, RefusesModulesThatItWouldTrainWrongly) {
  run_ranks(2, [](Collectives& collectives, Log& log) {
    const auto make = [&](const Net& net) {
      return Engine(net.module(), plain_config(1), collectives, log);
    };
    EXPECT_THAT([&] { make(Net()); }, refused("no parameters"));
    EXPECT_THAT([&] { make(Mlp(1, 2 + collectives.rank())); }, refused("rank 1 and rank 0 differ"));
    Mlp aliased(1, 2);
    aliased.parameter("1.weight", aliased.weights[0].detach());
    EXPECT_THAT([&] { make(aliased); }, refused("same memory"));

    Mlp thawed(1, 2);
    thawed.biases[0].set_requires_grad(false);
    Engine engine = make(thawed);
    thawed.biases[0].set_requires_grad(true);
    EXPECT_THAT([&] { engine.backward(thawed.loss(noise({1, 2}, 1))); }, refused("was frozen"));
  });
}

TEST(Engine, ANewEngineTakesOverAModule) {
  run_ranks(2, [](Collectives& collectives, Log& log) {
    Trainer trainer(plain_config(1), collectives, log);
    trainer.train(1);
    const std::uint64_t digest = trainer.engine.weights_digest();
    trainer.engine = Engine(trainer.model.module(), plain_config(3), collectives, log);
    EXPECT_EQ(trainer.engine.weights_digest(), digest);
    trainer.train(1);
    EXPECT_NE(trainer.engine.weights_digest(), digest);
  });
}

TEST(Stage3, AShardedParameterIsNeverReadOrWrittenInSilence) {
  run_ranks(2, [](Collectives& collectives, Log& log) {
    EngineConfig config = plain_config(3);
    config.stage3_param_persistence_threshold = 5;
    auto trainer = std::make_unique<Trainer>(config, collectives, log);
    const at::Tensor weight = trainer->model.weights[0];
    EXPECT_NO_THROW(trainer->model.biases[0].sum());
    EXPECT_THAT([&] { weight.sum(); }, refused("\"0.weight\" is sharded"));
    {
      const EngineScope scope = trainer->engine.gather();
      EXPECT_NO_THROW(weight.sum());
      EXPECT_THAT([&] { weight.detach().zero_(); }, refused("would be lost"));
    }
    EXPECT_EQ(weight.storage().data(), nullptr);
    trainer.reset();
    EXPECT_THAT([&] { weight.sum(); }, refused("was destroyed"));
  });
}

TEST(Stage3, OnlyTheLayerInUseHasMemory) {
  run_ranks(2, [](Collectives& collectives, Log& log) {
    Trainer trainer(plain_config(3), collectives, log);
    const auto attached = [&] {
      std::string marks;
      for (const at::Tensor& weight : trainer.model.weights) {
        marks += weight.storage().data() != nullptr ? 'x' : '.';
      }
      return marks;
    };
    const auto forward_that_fails = [&] {
      const at::Tensor hidden = trainer.model.layer(0, noise({1, 5}, 1));
      EXPECT_EQ(attached(), "x..");
      trainer.model.layer(1, hidden);
      EXPECT_EQ(attached(), ".x.");
      trainer.model.layer(1, noise({1, 4}, 1));
    };
    EXPECT_THROW(trainer.engine.run_forward(forward_that_fails), c10::Error);
    EXPECT_EQ(attached(), "...");
    trainer.train(1);
    EXPECT_EQ(attached(), "...");
  });
}

TEST(Layout, PlacesEachElementOnceInBucketsOfAllowedSize) {
  std::vector<ParameterOutline> outlines;
  for (const std::int64_t size : {5, 0, 1, 1500, 1'100'003, 7, 1024, 400'000}) {
    outlines.push_back({std::to_string(outlines.size() / 2), size, size != 7});
  }
  for (const std::int64_t limit : {1000, 1031, 500'000'000}) {
    for (const int world_size : {1, 3, 8}) {
      for (const int stage : {1, 3}) {
        const EngineConfig config{.stage = stage,
                                  .allgather_bucket_size = limit,
                                  .stage3_param_persistence_threshold = 1};
        const Layout layout = plan_layout(outlines, config, 0, world_size);
        std::vector<std::int64_t> placed(outlines.size());
        std::vector<std::int64_t> group_ends(layout.groups.size());
        for (const Bucket& bucket : layout.buckets) {
          ASSERT_LE(bucket.size, limit);
          ASSERT_GE(bucket.start,
                    std::exchange(group_ends[bucket.group], bucket.start + bucket.size));
          ASSERT_LE(bucket.start + bucket.size, layout.group_of(bucket).size);
          for (int rank = 0; rank < world_size; ++rank) {
            for (const Span& span : spans_within(bucket, slot_of(bucket, rank, world_size))) {
              ASSERT_EQ(span.first, placed[span.parameter]);
              ASSERT_EQ(bucket.start + span.offset,
                        layout.placements[span.parameter].start + span.first);
              placed[span.parameter] += span.size;
            }
          }
        }
        for (std::size_t index = 0; index < placed.size(); ++index) {
          EXPECT_EQ(placed[index], outlines[index].size);
        }
      }
    }
  }
}

}  // namespace
}  // namespace derail::testing
