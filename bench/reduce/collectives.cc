// Reduce-scatter and all-gather of fp32 between processes on one host. Four contenders take turns,
// on buffers that are already in memory: ours through shared memory, ours over TCP, Gloo's own, and
// the floor, which is the same sum or copy within each rank's own memory.

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <array>
#include <cstring>

#include "bench/support/timing.h"
#include "model/backends/c10d/connect.h"
#include "model/backends/c10d/transport.h"
#include "model/backends/shm/link.h"
#include "model/text/json.h"
#include "model/zero/kernels/kernels.h"
#include "props/tools/trainer/launch.h"

namespace derail::bench {
namespace {

constexpr int kRounds = 11;
/// Smaller calls are timed in batches. peer_mpich.py does the same.
constexpr std::int64_t kBatchedKib = 1024;
constexpr int kCallsInABatch = 50;

enum class Kind : std::uint8_t { reduce_scatter, all_gather };

class Contest {
 public:
  Contest(Kind kind, int rank, int ranks, std::int64_t size)
      : kind_(kind),
        rank_(rank),
        ranks_(ranks),
        slot_(size / ranks),
        sent_(at::arange(size, at::kFloat).remainder(1000) + rank),
        received_(at::zeros({size})) {}

  at::Tensor make_result() const {
    return at::empty({kind_ == Kind::all_gather ? sent_.numel() : slot_});
  }

  /// So that a round cannot pass on the result of the one before.
  void reset(const at::Tensor& result) const { result.copy_(sent_.narrow(0, 0, result.numel())); }

  void run_ours(Collectives& collectives, const at::Tensor& result) {
    if (kind_ == Kind::all_gather) return collectives.all_gather("bench", result)->wait();
    const auto sum_part = [&](std::int64_t first, std::span<const at::Tensor> pieces) {
      slices_.assign(pieces.begin(), pieces.end());
      kernels::sum({result, first, pieces.front().numel()}, slices_);
    };
    if (!collectives.all_to_all("bench", received_, sent_)->wait_in_parts(sum_part)) sum(result);
  }

  void run_gloo(c10d::Backend& gloo, at::Tensor result) {
    at::Tensor own = sent_.narrow(0, rank_ * slot_, slot_);
    (kind_ == Kind::all_gather ? gloo._allgather_base(result, own)
                               : gloo._reduce_scatter_base(result, sent_))
        ->wait();
  }

  void run_floor(const at::Tensor& result) {
    if (kind_ == Kind::reduce_scatter) return sum(result);
    const std::size_t count = (ranks_ - 1) * slot_ * sizeof(float);
    auto* to = static_cast<char*>(result.data_ptr());
    const auto* from = static_cast<const char*>(sent_.const_data_ptr());
    if (count > kBatchedKib << 10) return shm::copy_past_cache(to, from, count);
    std::memcpy(to, from, count);
  }

 private:
  void sum(const at::Tensor& result) {
    slices_.clear();
    for (int rank = 0; rank < ranks_; ++rank) {
      slices_.emplace_back(rank == rank_ ? sent_ : received_, rank * slot_, slot_);
    }
    kernels::sum(result, slices_);
  }

  Kind kind_;
  int rank_;
  int ranks_;
  std::int64_t slot_;
  at::Tensor sent_;
  at::Tensor received_;
  std::vector<kernels::Slice> slices_;
};

/// The median seconds of each contender.
Json run_rank(Kind kind, std::int64_t kib, Rendezvous near, Rendezvous far,
              const Rendezvous& for_gloo) {
  at::set_num_threads(1);
  near.shared_memory = true;
  far.shared_memory = false;
  const std::unique_ptr<Collectives> shared = connect(near);
  const std::unique_ptr<Collectives> tcp = connect(far);
  GlooTransport gloo(for_gloo);
  Contest contest(kind, near.rank, near.world_size, kib * 256);
  const std::array<std::function<void(const at::Tensor&)>, 4> contenders = {
      [&](const at::Tensor& result) { contest.run_ours(*shared, result); },
      [&](const at::Tensor& result) { contest.run_ours(*tcp, result); },
      [&](const at::Tensor& result) { contest.run_gloo(gloo.backend(), result); },
      [&](const at::Tensor& result) { contest.run_floor(result); }};
  std::array<at::Tensor, 4> results;
  for (at::Tensor& result : results) result = contest.make_result();

  const int calls = kib < kBatchedKib ? kCallsInABatch : 1;
  std::array<std::vector<double>, 4> seconds;
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      contest.reset(results[i]);
      shared->exchange("start", "");
      const double batch = seconds_for([&] {
        for (int call = 0; call < calls; ++call) contenders[i](results[i]);
        shared->exchange("end", "");
      });
      seconds[i].push_back(batch / calls);
    }
    if (!results[0].equal(results[2]) || !results[1].equal(results[2])) {
      throw Error("our result differs from Gloo's");
    }
  }
  return {median(seconds[0]), median(seconds[1]), median(seconds[2]), median(seconds[3])};
}

void collective(benchmark::State& state, Kind kind) {
  const auto ranks = static_cast<int>(state.range(0));
  for (auto _ : state) {
    const std::vector<Rendezvous> far = loopback_rendezvous(ranks);
    const std::vector<Rendezvous> for_gloo = loopback_rendezvous(ranks);
    const std::array<double, 4> seconds =
        Json::parse(props::run_local_ranks(ranks, [&](const Rendezvous& near) {
          return run_rank(kind, state.range(1), near, far[near.rank], for_gloo[near.rank]).dump();
        }));
    const auto [ours, tcp, gloo, floor] = seconds;
    state.SetIterationTime(ours);
    state.counters["TCP us"] = tcp * 1e6;
    state.counters["Gloo us"] = gloo * 1e6;
    state.counters["floor us"] = floor * 1e6;
  }
}

void each_size(benchmark::Benchmark* benchmark) {
  benchmark->ArgNames({"ranks", "KiB"})->ArgsProduct({{2, 4}, {4, 256, 64 << 10}});
  benchmark->Iterations(1)->UseManualTime()->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(collective, reduce_scatter, Kind::reduce_scatter)->Apply(each_size);
BENCHMARK_CAPTURE(collective, all_gather, Kind::all_gather)->Apply(each_size);

}  // namespace
}  // namespace derail::bench
