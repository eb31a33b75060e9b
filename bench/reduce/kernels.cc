// Each fused pass beside its floor. On the CPU that is a loop which reads and writes the same
// arrays and computes nothing; on a GPU it is a copy of as many bytes. The two take turns. Arrays
// have 32M elements, far more than any cache holds.

#include "model/zero/kernels/kernels.h"

#include <ATen/Parallel.h>
#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>

#include <array>
#include <functional>
#include <thread>

#include "bench/reduce/devices.h"
#include "bench/support/timing.h"

namespace derail::bench {
namespace {

constexpr std::int64_t kSize = 32 << 20;

using Line = std::uint64_t __attribute__((vector_size(64)));
/// Elements of each array in one turn of a floor's loop: a line of bf16, or two of fp32.
constexpr std::int64_t kTurn = 32;

#ifdef __x86_64__
#define WIDEST_VECTORS [[gnu::target_clones("avx512f", "avx2", "default")]]
#else
#define WIDEST_VECTORS
#endif

Line* lines(const at::Tensor& tensor) {
  return tensor.defined() ? static_cast<Line*>(tensor.data_ptr()) : nullptr;
}

WIDEST_VECTORS void move_like_sum(Line* out, const Line* a, const Line* b, std::int64_t begin,
                                  std::int64_t end) {
  for (std::int64_t i = begin; i < end; ++i) out[i] = a[i] ^ b[i];
}

/// `zero` is one that the compiler cannot see, so the arrays are written but keep their values.
WIDEST_VECTORS void move_like_update(std::array<Line*, 3> state, const Line* gradient,
                                     Line* working, std::uint64_t zero, std::int64_t begin,
                                     std::int64_t end) {
  for (std::int64_t i = 2 * begin; i < 2 * end; ++i) {
    const Line line = gradient[working == nullptr ? i : i / 2];
    state[0][i] ^= line & zero;
    state[1][i] ^= line & zero;
    state[2][i] ^= line & zero;
    if (working != nullptr && i % 2 == 1) working[i / 2] = line;
  }
}

double seconds_on(c10::Device device, const std::function<void()>& action) {
  wait_for(device);
  return seconds_for([&] {
    action();
    wait_for(device);
  });
}

/// `move` takes a range of turns.
using Move = std::function<void(std::int64_t begin, std::int64_t end)>;

void race(benchmark::State& state, c10::Device device, std::size_t bytes, const Move& move,
          const std::function<void()>& pass) {
  const auto threads = static_cast<int>(state.range(0));
  at::set_num_threads(threads);
  const at::Tensor halves =
      at::empty({2, device.is_cpu() ? 0 : static_cast<std::int64_t>(bytes / 2)},
                at::TensorOptions(device).dtype(at::kByte));
  const auto floor = [&] {
    if (!device.is_cpu()) return void(halves[0].copy_(halves[1]));
    constexpr std::int64_t kTurns = kSize / kTurn;
#pragma omp parallel for num_threads(threads)
    for (int i = 0; i < threads; ++i) move(i * kTurns / threads, (i + 1) * kTurns / threads);
  };
  std::vector<double> ours;
  std::vector<double> floors;
  for (auto _ : state) {
    floors.push_back(seconds_on(device, floor));
    ours.push_back(seconds_on(device, pass));
    state.SetIterationTime(ours.back());
  }
  state.counters["GB/s"] = bytes / median(ours) / 1e9;
  state.counters["floor GB/s"] = bytes / median(floors) / 1e9;
  state.counters["of floor"] = median(floors) / median(ours);
}

at::Tensor filled(double value, at::ScalarType dtype, c10::Device device) {
  return at::full({kSize}, value, at::TensorOptions(device).dtype(dtype));
}

bool all_near(const at::Tensor& tensor, double value, double tolerance) {
  return tensor.to(at::kFloat).sub(value).abs().max().item<double>() <= tolerance;
}

void sum_two_ranks(benchmark::State& state, const char* device_name, at::ScalarType dtype) {
  const auto device = device_or_skip(state, device_name);
  if (!device) return;
  const at::Tensor own = filled(1, dtype, *device);
  const at::Tensor other = filled(2, dtype, *device);
  const at::Tensor out = filled(0, dtype, *device);
  const at::Tensor tally = kernels::make_tally(*device);
  const auto move = [&, per_turn = out.element_size() / 2](std::int64_t begin, std::int64_t end) {
    move_like_sum(lines(out), lines(own), lines(other), begin * per_turn, end * per_turn);
  };
  race(state, *device, 3 * out.nbytes(), move, [&] {
    kernels::sum(out, std::array<kernels::Slice, 2>{own, other}, {.scale = 0.5, .tally = &tally});
  });
  if (!all_near(out, 1.5, 0) ||
      kernels::read_tallies(tally).squared_norm != 2.25 * kSize * state.iterations()) {
    state.SkipWithError("the sum or its norm is wrong");
  }
}

void adamw(benchmark::State& state, const char* device_name, at::ScalarType dtype) {
  const auto device = device_or_skip(state, device_name);
  if (!device) return;
  const at::Tensor master = filled(1, at::kFloat, *device);
  const at::Tensor first = filled(0, at::kFloat, *device);
  const at::Tensor second = filled(0, at::kFloat, *device);
  const at::Tensor gradient = filled(3, dtype, *device);
  const at::Tensor working = dtype == at::kFloat ? at::Tensor() : filled(0, dtype, *device);
  const auto move = [&](std::int64_t begin, std::int64_t end) {
    std::uint64_t zero = 0;
    benchmark::DoNotOptimize(zero);
    move_like_update({lines(master), lines(first), lines(second)}, lines(gradient), lines(working),
                     zero, begin, end);
  };
  const std::size_t bytes = 6 * master.nbytes() + (working.defined() ? 2 : 1) * gradient.nbytes();
  kernels::UpdateRule rule{.method = kernels::Method::adamw, .step = 0, .lr = 0.01};
  race(state, *device, bytes, move, [&] {
    ++rule.step;
    kernels::update({master, gradient, first, second, working}, rule);
  });
  // Under a constant gradient each step is the learning rate.
  const double expected = 1 - rule.lr * static_cast<double>(rule.step);
  if (!all_near(master, expected, 1e-4) ||
      (working.defined() && !all_near(working, expected, 4e-3))) {
    state.SkipWithError("the weights are wrong");
  }
}

/// Takes turns with PyTorch's own fused AdamW.
void adamw_beside_pytorch(benchmark::State& state, const char* device_name) {
  const auto device = device_or_skip(state, device_name);
  if (!device) return;
  at::set_num_threads(static_cast<int>(state.range(0)));
  const auto weights_and_moments = [&] {
    return std::array{filled(1, at::kFloat, *device), filled(0, at::kFloat, *device),
                      filled(0, at::kFloat, *device)};
  };
  const auto ours = weights_and_moments();
  const auto theirs = weights_and_moments();
  const at::Tensor gradient = filled(3, at::kFloat, *device);
  const at::Tensor steps = at::full({}, 0, at::TensorOptions(*device).dtype(at::kFloat));
  kernels::UpdateRule rule{.method = kernels::Method::adamw, .step = 0, .lr = 0.01};
  std::vector<double> our_seconds;
  std::vector<double> their_seconds;
  for (auto _ : state) {
    steps.fill_(++rule.step);
    their_seconds.push_back(seconds_on(*device, [&] {
      at::_fused_adamw_({theirs[0]}, {gradient}, {theirs[1]}, {theirs[2]}, {}, {steps}, rule.lr,
                        rule.beta1, rule.beta2, rule.weight_decay, rule.eps, false, false);
    }));
    our_seconds.push_back(
        seconds_on(*device, [&] { kernels::update({ours[0], gradient, ours[1], ours[2]}, rule); }));
    state.SetIterationTime(our_seconds.back());
  }
  state.counters["PyTorch ms"] = 1e3 * median(their_seconds);
  state.counters["times PyTorch"] = median(their_seconds) / median(our_seconds);
  if (!all_near(ours[0].sub(theirs[0]), 0, 1e-4)) state.SkipWithError("the weights differ");
}

/// What a call costs the simulator, which makes millions.
void tiny_sum_and_update(benchmark::State& state) {
  const at::Tensor rows = at::full({5, 24}, 1.0, at::kFloat);
  const auto row = [&](int index) { return kernels::Slice(rows, 24 * index, 24); };
  const at::Tensor tally = kernels::make_tally(c10::kCPU);
  for (auto _ : state) {
    kernels::sum(row(1), std::array{row(0), row(0)}, {.tally = &tally});
    kernels::update({row(2), row(1), row(3), row(4)},
                    {.method = kernels::Method::adamw, .step = 9});
  }
  if (kernels::read_tallies(tally).squared_norm != 4.0 * 24 * state.iterations()) {
    state.SkipWithError("the norm is wrong");
  }
}

void on_one_thread(benchmark::Benchmark* benchmark) {
  benchmark->ArgName("threads")->Arg(1)->Iterations(11)->UseManualTime()->Unit(
      benchmark::kMillisecond);
}

void on_all_cores_too(benchmark::Benchmark* benchmark) {
  on_one_thread(benchmark);
  if (const auto cores = std::thread::hardware_concurrency(); cores > 1) benchmark->Arg(cores);
}

BENCHMARK_CAPTURE(sum_two_ranks, fp32, "cpu", at::kFloat)->Apply(on_all_cores_too);
BENCHMARK_CAPTURE(sum_two_ranks, bf16, "cpu", at::kBFloat16)->Apply(on_all_cores_too);
BENCHMARK_CAPTURE(adamw, fp32, "cpu", at::kFloat)->Apply(on_all_cores_too);
BENCHMARK_CAPTURE(adamw, bf16, "cpu", at::kBFloat16)->Apply(on_all_cores_too);
BENCHMARK_CAPTURE(sum_two_ranks, cuda_fp32, "cuda", at::kFloat)->Apply(on_one_thread);
BENCHMARK_CAPTURE(sum_two_ranks, cuda_bf16, "cuda", at::kBFloat16)->Apply(on_one_thread);
BENCHMARK_CAPTURE(adamw, cuda_fp32, "cuda", at::kFloat)->Apply(on_one_thread);
BENCHMARK_CAPTURE(adamw, cuda_bf16, "cuda", at::kBFloat16)->Apply(on_one_thread);
BENCHMARK_CAPTURE(adamw_beside_pytorch, fp32, "cpu")->Apply(on_one_thread);
BENCHMARK_CAPTURE(adamw_beside_pytorch, cuda_fp32, "cuda")->Apply(on_one_thread);
BENCHMARK(tiny_sum_and_update);

}  // namespace
}  // namespace derail::bench
