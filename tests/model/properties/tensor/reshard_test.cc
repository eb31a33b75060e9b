#include <ATen/ops/arange.h>
#include <torch/nn/module.h>

#include <map>

#include "model/checkpoint/tensor/engine_checkpoint.h"
#include "model/zero/state.h"
#include "sim/tensor/ranks.h"
#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

/// Summed over the ranks, by parameter, kind and element.
using WholeState = std::map<std::tuple<std::size_t, int, std::int64_t>, double>;

void add_pieces(const Engine& engine, WholeState& whole) {
  for (const Piece& piece : engine.state().pieces) {
    const at::Tensor values = piece.values.to(at::kDouble);
    // An update divides the window's sum by the world size.
    const int divisor = piece.kind == StateKind::gradient ? engine.world_size() : 1;
    for (std::int64_t i = 0; i < values.numel(); ++i) {
      whole[{piece.parameter, static_cast<int>(piece.kind), piece.first + i}] +=
          values.const_data_ptr<double>()[i] * 12 / divisor;
    }
  }
}

/// A job of any shape resumes, if there is a checkpoint, and saves. The first trains before that.
WholeState run_any_job(sim::World& world, const std::vector<std::int64_t>& sizes, Step number,
                       std::int64_t micro_steps) {
  const EngineConfig config{.stage = static_cast<int>(*between(0, 3).as("stage")),
                            .gradient_accumulation_steps = 2,
                            .reduce_bucket_size = *between(0, 40).as("bucket size"),
                            .offload_optimizer = yes_or_no("offload"),
                            .stage3_param_persistence_threshold = *between(0, 20).as("threshold")};
  WholeState whole;
  const auto main = [&](const Env& env, Collectives& collectives) {
    torch::nn::Module net;
    std::vector<at::Tensor> parameters;
    for (const std::int64_t size : sizes) {
      parameters.push_back(net.register_parameter("p" + std::to_string(parameters.size()),
                                                  at::arange(size, at::kFloat).add(number)));
    }
    Engine engine(net, config, collectives, env.log);
    CheckpointManager manager(env, {.model_dir = "run"});
    restore_engine(manager, engine);
    for (std::int64_t step = 0; number == 0 && step < micro_steps; ++step) {
      engine.backward(engine.run_forward([&] {
        // Gradients are whole multiples of 24, so that no sum or rescaling rounds.
        at::Tensor loss = parameters[0].sum().mul(24);
        for (const at::Tensor& parameter : parameters) {
          const at::Tensor slopes = at::arange(parameter.numel(), at::kFloat).add(engine.rank());
          loss = loss.add(parameter.dot(slopes).mul(24));
        }
        return loss;
      }));
      engine.step();
    }
    save_engine(manager, engine, number);
    add_pieces(engine, whole);
  };
  const int world_size = *rc::gen::element(1, 2, 3, 4).as("world size");
  sim::start_tensor_ranks(world, world_size, main);
  RC_ASSERT(world.run().problems() == "");
  return whole;
}

TEST(ReshardProperty, StateSurvivesAnyChainOfShapes) {
  expect_property(60, [] {
    std::vector<std::int64_t> sizes = list_of("more sizes", 4, [] { return *between(0, 40); });
    sizes.insert(sizes.begin(), *between(1, 40).as("first size"));
    // After an odd number the window is open.
    const std::int64_t micro_steps = *between(0, 3).as("micro-steps");
    sim::World world(/*seed=*/1);
    const WholeState first = run_any_job(world, sizes, 0, micro_steps);
    RC_ASSERT(!first.empty());
    for (const Step number : {1, 2}) RC_ASSERT(run_any_job(world, sizes, number, 0) == first);
  });
}

}  // namespace
}  // namespace derail::testing
