#include "model/checkpoint/tensor/engine_checkpoint.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/from_blob.h>
#include <gmock/gmock.h>
#include <torch/nn/module.h>

#include "model/backends/storage_for.h"
#include "model/checkpoint/foreign/export.h"
#include "model/checkpoint/tensor/shard.h"
#include "model/env/files.h"
#include "model/env/tensor/bytes.h"
#include "sim/storage/disk.h"
#include "sim/tensor/ranks.h"
#include "tests/support/fuzz.h"
#include "tests/support/paths.h"
#include "tests/support/tensor/same_bits.h"

namespace derail {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::same_bits;
using ::testing::ThrowsMessage;

/// A tied, a frozen and an empty parameter, and buffers of two dtypes, one of them strided.
struct Net : torch::nn::Module {
  explicit Net(std::int64_t head_size = 3) {
    body = register_parameter("body", at::arange(35, at::kFloat).div(64).view({5, 7}));
    register_parameter("tied", body);
    head = register_parameter("head", at::arange(head_size, at::kFloat).div(-8));
    register_parameter("frozen", at::arange(2, at::kFloat).add(0.25), /*requires_grad=*/false);
    register_parameter("empty", at::arange(0, at::kFloat));
    seen = register_buffer("seen", at::arange(1, at::kLong).sum());
    register_buffer("strided", at::arange(6, at::kByte).view({2, 3}).t());
  }

  at::Tensor body;
  at::Tensor head;
  at::Tensor seen;
};

struct Rank {
  Rank(const Env& env, Collectives& collectives, const EngineConfig& config, std::int64_t head_size,
       const ManagerOptions& options)
      : net(head_size), engine(net, config, collectives, env.log), manager(env, options) {}

  /// The gradient of every weight is `slope`.
  void train(double slope) {
    net.seen.add_(engine.rank() + 1);
    engine.backward(engine.run_forward(
        [&] { return net.body.sum().add(net.head.sum()).to(at::kFloat).mul(slope); }));
    engine.step();
  }

  Net net;
  Engine engine;
  CheckpointManager manager;
};

EngineConfig config_at(int stage, std::int64_t gas = 1) {
  return {.stage = stage,
          .gradient_accumulation_steps = gas,
          .reduce_bucket_size = 16,
          .stage3_param_persistence_threshold = 0};
}

/// Weights and moments, by "<parameter> <kind> <element>".
using Elements = std::map<std::string, std::uint64_t>;

void collect(const Engine& engine, Elements& elements) {
  const EngineState state = engine.state();
  for (const Piece& piece : state.pieces) {
    for (std::int64_t i = 0; i < piece.values.numel() && piece.kind != StateKind::gradient; ++i) {
      elements[fmt::format("{} {} {}", state.summary.parameters[piece.parameter].name,
                           name_of(piece.kind), piece.first + i)] =
          derail::hash_tensor(piece.values[i]);
    }
  }
}

class EngineCheckpoint : public ::testing::Test {
 protected:
  void run(int world_size, const EngineConfig& config, const std::function<void(Rank&)>& body,
           std::int64_t head_size = 3) {
    sim::start_tensor_ranks(world_, world_size, [&](const Env& env, Collectives& collectives) {
      Rank rank(env, collectives, config, head_size, options_);
      body(rank);
    });
    EXPECT_EQ(world_.run().problems(), "");
  }

  /// Checkpoints of steps 1 and 2. Returns the state of each.
  std::array<Elements, 2> save_twice(int world_size, const EngineConfig& config) {
    std::array<Elements, 2> saved;
    run(world_size, config, [&](Rank& rank) {
      for (const Step step : {1, 2}) {
        rank.train(step + rank.engine.rank());
        save_engine(rank.manager, rank.engine, step, {{"rows", step * 10 + rank.engine.rank()}});
        collect(rank.engine, saved[step - 1]);
      }
    });
    return saved;
  }

  std::string stored_path(Step step, const std::string& name) {
    return open_checkpoint(inspector(), "run/" + checkpoint_name(step))->path_of(name);
  }
  std::string stored(const std::string& path) {
    return read_file(*world_.disk().inspect(), path, 1 << 20);
  }

  /// Saves step 2's files again as `step`, with good checksums, after `change` has had them.
  void forge(Step step,
             const std::function<void(const std::string& name, std::string& bytes)>& change) {
    run(1, {}, [&](Rank& rank) {
      rank.manager.save(step, [&](CheckpointWriter& writer) {
        for (const std::string name : {"engine.json", "rank-00000.safetensors"}) {
          std::string bytes = stored(stored_path(2, name));
          change(name, bytes);
          writer.write_file(name, bytes);
        }
      });
    });
  }

  Env inspector() {
    Env env = standalone_env(".");
    env.open_storage = [this] { return world_.disk().inspect(); };
    return env;
  }

  sim::World world_{/*seed=*/1};
  ManagerOptions options_{.model_dir = "run", .block_bytes = 256};
};

TEST_F(EngineCheckpoint, FourRanksAtStage3RestoreBitForBitIntoAnyOtherShape) {
  const Elements saved = save_twice(4, config_at(3))[1];
  ASSERT_EQ(saved.size(), 3 * (35 + 3) + 2);
  for (const auto& [world_size, stage] : {std::pair(3, 1), {1, 0}, {2, 2}, {4, 1}, {7, 3}}) {
    Elements restored;
    run(world_size, config_at(stage), [&](Rank& rank) {
      const auto resumed = restore_engine(rank.manager, rank.engine);
      EXPECT_EQ(resumed.value().dataloader, (DataloaderState{{"rows", 23}}));
      EXPECT_EQ(rank.engine.counters().global_steps, 2);
      EXPECT_EQ(rank.net.seen.item<int>(), 2);
      collect(rank.engine, restored);
    });
    EXPECT_EQ(restored, saved) << world_size << " ranks at stage " << stage;
  }
}

TEST_F(EngineCheckpoint, AReshardedOpenWindowKeepsTheWeightOfEachMicroBatch) {
  for (int pair = 0; pair < 16; ++pair) {
    options_.model_dir = fmt::format("run{}", pair);
    EngineConfig config = config_at(pair / 4, /*gas=*/2);
    config.optimizer = {.kind = OptimizerKind::kSgd, .lr = 1};
    run(4, config, [](Rank& rank) {
      rank.train(rank.engine.rank() == 0 ? 8 : 0);
      save_engine(rank.manager, rank.engine, 1);
    });
    config.stage = pair % 4;
    run(2, config, [](Rank& rank) {
      restore_engine(rank.manager, rank.engine);
      rank.train(16);
      // The mean of 2, the first micro-batch's mean over four ranks, and 16.
      EXPECT_TRUE(same_bits(rank.engine.master_weights("head"), Net().head.detach().sub(9)));
    });
  }
}

TEST_F(EngineCheckpoint, ARankReadsOnlyItsOwnShardWhenNothingHasChanged) {
  save_twice(4, config_at(3));
  std::set<std::string> reads;
  world_.disk().on_call([&](const sim::StorageCall& call) {
    if (call.name == "read" && call.caller.process == "rank 2" &&
        call.path.ends_with("safetensors"))
      reads.insert(base_name(call.path));
  });
  run(4, config_at(3), [](Rank& rank) { restore_engine(rank.manager, rank.engine); });
  EXPECT_THAT(reads, ElementsAre("rank-00002.safetensors"));
}

TEST_F(EngineCheckpoint, ABackgroundSaveHoldsTheStateOfItsCall) {
  Elements saved;
  Elements restored;
  run(2, config_at(2), [&](Rank& rank) {
    rank.train(1);
    collect(rank.engine, saved);
    save_engine_async(rank.manager, rank.engine, 1);
    for (int i = 0; i < 3; ++i) rank.train(-5);
    restore_engine(rank.manager, rank.engine);
    collect(rank.engine, restored);
    EXPECT_EQ(rank.net.seen.item<int>(), rank.engine.rank() + 1);
  });
  EXPECT_EQ(restored, saved);
}

TEST_F(EngineCheckpoint, WeightsAloneLoadForFineTuning) {
  save_twice(2, config_at(1));
  at::Tensor body;
  run(1, {}, [&](Rank& rank) {
    restore_engine(rank.manager, rank.engine);
    body = rank.engine.master_weights("body");
  });
  options_.model_dir = "tuned";
  EngineConfig config = config_at(3);
  config.optimizer.kind = OptimizerKind::kSgd;
  config.dtype = Dtype::kBf16;
  run(
      3, config,
      [&](Rank& rank) {
        EXPECT_FALSE(restore_engine(rank.manager, rank.engine));
        EXPECT_THAT([&] { load_weights(rank.manager, rank.engine, {}); },
                    ThrowsMessage<Error>(HasSubstr("no checkpoint")));
        EXPECT_THAT(
            [&] { load_weights(rank.manager, rank.engine, {.path = "run"}); },
            ThrowsMessage<Error>(HasSubstr("\"head\" has shape [3] in the checkpoint, but [9]")));
        EXPECT_THAT(load_weights(rank.manager, rank.engine, {.path = "run"}, Mismatch::skip),
                    ElementsAre("head"));
        EXPECT_TRUE(same_bits(rank.engine.master_weights("tied"), body));
        EXPECT_TRUE(same_bits(rank.engine.master_weights("head"), Net(9).head.detach()));
        EXPECT_EQ(rank.engine.micro_steps(), 0);
        rank.train(1);
      },
      /*head_size=*/9);
}

TEST_F(EngineCheckpoint, BuffersThatWereSavedRoundedStillLoad) {
  for (const bool saves : {true, false}) {
    EngineConfig config = config_at(2);
    config.dtype = Dtype::kBf16;
    if (saves) config.buffer_dtype = Dtype::kBf16;
    sim::start_tensor_ranks(world_, 2, [&](const Env& env, Collectives& collectives) {
      Net net;
      const at::Tensor table = net.register_buffer("table", at::arange(4, at::kFloat).mul(saves));
      Engine engine(net, config, collectives, env.log);
      CheckpointManager manager(env, options_);
      if (saves) return void(save_engine(manager, engine, 1));
      restore_engine(manager, engine);
      EXPECT_TRUE(same_bits(table, at::arange(4, at::kFloat)));
    });
    EXPECT_EQ(world_.run().problems(), "");
  }
}

TEST_F(EngineCheckpoint, AnotherModelIsRefusedAndLeftAsItWas) {
  save_twice(2, config_at(1));
  run(
      2, config_at(1),
      [](Rank& rank) {
        const std::uint64_t before = rank.engine.weights_digest();
        EXPECT_THAT([&] { restore_engine(rank.manager, rank.engine); },
                    ThrowsMessage<UsageError>(
                        AllOf(HasSubstr("model.ckpt-2"), HasSubstr("\"head\" has shape [3]"))));
        EXPECT_EQ(rank.engine.weights_digest(), before);
      },
      /*head_size=*/4);
}

TEST_F(EngineCheckpoint, AFlippedBitIsNamedAndNeverHalfLoaded) {
  const Elements older = save_twice(2, config_at(2))[0];
  const std::string path = stored_path(2, shard_file(1));
  std::string bytes = stored(path);
  bytes.back() ^= 1;
  world_.disk().plant_file(path, bytes);
  Elements restored;
  run(2, config_at(2), [&](Rank& rank) {
    EXPECT_THAT([&] { restore_engine(rank.manager, rank.engine, {.step = 2}); },
                ThrowsMessage<CheckpointDamaged>(HasSubstr(path)));
    EXPECT_THROW(rank.train(1), UsageError);
    EXPECT_EQ(restore_engine(rank.manager, rank.engine).value().checkpoint.step, 1);
    collect(rank.engine, restored);
  });
  EXPECT_EQ(restored, older);
}

TEST_F(EngineCheckpoint, FilesThatPassTheirChecksumsAreStillNotTrusted) {
  save_twice(1, {});
  const std::array<std::string, 3> cases[] = {
      {R"("version":1)", R"("version":2)", "Use a newer derail"},
      {"[5,7]", "[5,7000000000000000]", "parameters[0].shape"},
      {"weights/head@0", "weights/head@1", "no part of the model"},
      {"weights/frozen@0", "gradient/body@10", "element 0 of weights/frozen 0 times"},
      {"buffer/seen", "buffer/seem", "\"seen\" is in this model but not"}};
  for (const auto& [from, to, message] : cases) {
    forge(3, [&](const std::string& /*name*/, std::string& bytes) {
      if (const auto at = bytes.find(from); at != std::string::npos)
        bytes.replace(at, from.size(), to);
    });
    run(1, {}, [&](Rank& rank) {
      EXPECT_THAT([&] { restore_engine(rank.manager, rank.engine, {.step = 3}); },
                  ThrowsMessage<Error>(AllOf(HasSubstr("model.ckpt-3"), HasSubstr(message))));
    });
  }
}

TEST_F(EngineCheckpoint, MutatedFilesGiveAnErrorOrARestore) {
  save_twice(1, config_at(0, /*gas=*/3));
  int refused = 0;
  for (const std::string file : {"engine.json", "rank-00000.safetensors"}) {
    const std::string sample = stored(stored_path(2, file));
    const std::size_t head = std::min<std::size_t>(sample.size(), 1200);
    for (const std::string& mutated : testing::mutations(sample.substr(0, head), 60)) {
      forge(3, [&](const std::string& name, std::string& bytes) {
        if (name == file) bytes.replace(0, head, mutated);
      });
      run(2, config_at(1, /*gas=*/3), [&](Rank& rank) {
        try {
          restore_engine(rank.manager, rank.engine, {.step = 3});
        } catch (const Error&) {
          ++refused;
        }
      });
    }
  }
  EXPECT_GT(refused, 120);
}

TEST_F(EngineCheckpoint, TheExportHasWholeWeightsUnderTheirOwnNames) {
  save_twice(4, config_at(3));
  at::Tensor body;
  run(1, {}, [&](Rank& rank) {
    restore_engine(rank.manager, rank.engine);
    body = rank.engine.master_weights("body");
  });
  const auto storage = world_.disk().inspect();
  const SafetensorsHeader header =
      export_checkpoint(inspector(), "run", {}, *storage, "out").header;
  std::vector<std::string> names;
  for (const StoredTensor& tensor : header.tensors) names.push_back(tensor.name);
  ASSERT_THAT(names, ElementsAre("seen", "body", "head", "frozen", "empty", "strided"));
  EXPECT_EQ(header.metadata.at("tied"), "body");
  std::string bytes = stored("out");
  EXPECT_TRUE(
      same_bits(at::from_blob(bytes.data() + header.tensors[1].offset, {5, 7}, at::kFloat), body));
  EXPECT_EQ(bytes.substr(header.tensors[5].offset), std::string("\0\3\1\4\2\5", 6));
}

// fixtures/checkpoints/derail-v1 must open for ever. Never write it again: add a new one.
TEST_F(EngineCheckpoint, FormatVersion1AlwaysOpens) {
  const RestoreOptions from{.path = testing::source_path("fixtures/checkpoints/derail-v1"),
                            .open_storage = storage_for(".")};
  EngineConfig config = config_at(2, /*gas=*/2);
  config.optimizer = {.kind = OptimizerKind::kSgd, .lr = 1, .momentum = 0.5};
  // Two ranks with this config saved it after micro-steps with slopes 2, 2 and 4.
  for (const int world_size : {2, 3}) {
    run(world_size, config, [&](Rank& rank) {
      const Restored restored = restore_engine(rank.manager, rank.engine, from).value();
      EXPECT_EQ(restored.checkpoint.step, 3);
      EXPECT_EQ(restored.dataloader.at("rows"), 6);
      EXPECT_EQ(rank.net.seen.item<int>(), world_size == 2 ? 3 * (rank.engine.rank() + 1) : 3);
      rank.train(8);
      // The first update was 2; the second is 6, and half of the first.
      EXPECT_TRUE(same_bits(rank.engine.master_weights("body"), Net().body.detach().sub(9)));
    });
  }
}

}  // namespace
}  // namespace derail
