// A whole training step: 4 Linear layers of 2000, batch 1, fp32 AdamW, on 2 ranks of one
// thread each, or on one GPU. peer_step.py trains the same model from the same weights.

#include <ATen/Parallel.h>
#include <sys/resource.h>
#include <torch/nn/module.h>

#include "bench/reduce/devices.h"
#include "bench/support/memory.h"
#include "bench/support/timing.h"
#include "model/backends/c10d/connect.h"
#include "model/backends/local.h"
#include "model/text/json.h"
#include "model/zero/engine.h"
#include "props/tools/trainer/launch.h"

namespace derail::bench {
namespace {

constexpr std::int64_t kWidth = 2000;
constexpr int kLayers = 4;
constexpr int kWarmUpSteps = 3;
constexpr int kTimedSteps = 15;

/// Noise that Python can make too.
at::Tensor wave(std::int64_t count, double frequency) {
  return at::arange(count, at::kFloat).mul_(frequency).sin_().mul_(1000).sin_();
}

struct Mlp : torch::nn::Module {
  explicit Mlp(c10::Device device) {
    for (int i = 0; i < kLayers; ++i) {
      // No view, whose base would stay allocated when the engine takes the values over.
      const at::Tensor weight = wave(kWidth * kWidth, i + 1).mul_(0.03).resize_({kWidth, kWidth});
      layers.emplace_back(
          register_parameter("weight" + std::to_string(i), weight.to(device)),
          register_parameter("bias" + std::to_string(i), at::zeros({kWidth}, device)));
    }
  }

  at::Tensor forward(at::Tensor values) const {
    for (const auto& [weight, bias] : layers) values = at::linear(values, weight, bias);
    return values;
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> layers;
};

double peak_mib() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

Json run_rank(const Rendezvous& rendezvous, int stage, const char* device_name) {
  at::set_num_threads(1);
  c10::Device device = c10::kCPU;
  try {
    device = open_device(device_name);
  } catch (const UsageError&) {
    return nullptr;
  }
  const std::unique_ptr<Collectives> collectives = connect(rendezvous, device);
  const double idle_mib = resident_mib();
  auto engine = initialize(std::make_shared<Mlp>(device),
                           {.stage = stage, .optimizer = {.lr = 1e-6, .weight_decay = 0.01}},
                           *collectives, stderr_log());
  const at::Tensor input = wave(kWidth, rendezvous.rank + 5).view({1, kWidth}).to(device);
  std::vector<double> seconds;
  std::vector<double> losses;
  for (int step = 0; step < kWarmUpSteps + kTimedSteps; ++step) {
    collectives->exchange("start", "");
    seconds.push_back(seconds_for([&] {
      engine.zero_grad();
      const at::Tensor loss = engine.forward(input).square().mean();
      engine.backward(loss);
      engine.step();
      wait_for(device);
      losses.push_back(loss.item<double>());
    }));
  }
  if (!(losses.back() < losses.front())) throw Error("the loss did not fall");
  return {{"seconds", median({seconds.begin() + kWarmUpSteps, seconds.end()})},
          {"added MiB", peak_mib() - idle_mib},
          {"loss", losses.back()}};
}

void step(benchmark::State& state, const char* device_name, int ranks) {
  for (auto _ : state) {
    const Json result = Json::parse(props::run_local_ranks(ranks, [&](const Rendezvous& rank) {
      return run_rank(rank, static_cast<int>(state.range(0)), device_name).dump();
    }));
    if (result.is_null()) return state.SkipWithMessage("no GPU");
    state.SetIterationTime(result["seconds"]);
    for (const char* name : {"added MiB", "loss"})
      state.counters[name] = result[name].get<double>();
  }
}

void at_each_stage(benchmark::Benchmark* benchmark) {
  benchmark->ArgName("stage")->DenseRange(0, 3)->Iterations(1)->UseManualTime()->Unit(
      benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(step, cpu, "cpu", 2)->Apply(at_each_stage);
BENCHMARK_CAPTURE(step, cuda, "cuda", 1)->Apply(at_each_stage);

}  // namespace
}  // namespace derail::bench
