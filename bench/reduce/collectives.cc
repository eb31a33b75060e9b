// Reduce-scatter and all-gather of 64 MiB of fp32 between two processes on loopback: ours, Gloo's
// own, and the floor, which is the same bytes each way through a bare TCP socket. The three take
// turns, on buffers that are already in memory.

#include <ATen/Parallel.h>
#include <benchmark/benchmark.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <array>

#include "bench/support/timing.h"
#include "model/backends/c10d/connect.h"
#include "model/backends/c10d/transport.h"
#include "model/backends/sockets.h"
#include "model/text/json.h"
#include "model/zero/kernels/kernels.h"
#include "props/tools/trainer/launch.h"

namespace derail::bench {
namespace {

constexpr std::int64_t kSize = 16 << 20;
constexpr std::int64_t kSlot = kSize / 2;
constexpr int kRounds = 15;

std::array<Descriptor, 2> connected_sockets() {
  const Descriptor listener = listen_on("127.0.0.1", 0);
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_port = htons(port_of(listener)),
                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
  Descriptor client(::socket(AF_INET, SOCK_STREAM, 0));
  if (::connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    throw Error("cannot connect on loopback");
  }
  return {std::move(client), Descriptor(::accept(listener.get(), nullptr, nullptr))};
}

void trade_bytes(const Descriptor& socket, const at::Tensor& received, const at::Tensor& sent) {
  std::span in(static_cast<char*>(received.data_ptr()), received.nbytes());
  std::span out(static_cast<char*>(sent.data_ptr()), sent.nbytes());
  while (!in.empty() || !out.empty()) {
    pollfd ready{socket.get(),
                 static_cast<short>((in.empty() ? 0 : POLLIN) | (out.empty() ? 0 : POLLOUT))};
    if (::poll(&ready, 1, /*timeout=*/60'000) <= 0) throw Error("the peer is silent");
    out = out.subspan(std::max<ssize_t>(0, ::send(ready.fd, out.data(), out.size(), MSG_DONTWAIT)));
    if (in.empty()) continue;
    const ssize_t count = ::recv(ready.fd, in.data(), in.size(), MSG_DONTWAIT);
    if (count == 0) throw Error("the peer is gone");
    in = in.subspan(std::max<ssize_t>(0, count));
  }
}

enum class Kind : std::uint8_t { reduce_scatter, all_gather };

/// The median seconds of ours, Gloo's and the floor.
Json run_rank(Kind kind, const Rendezvous& rendezvous, const Rendezvous& second,
              const Descriptor& socket) {
  at::set_num_threads(1);
  const int rank = rendezvous.rank;
  const std::unique_ptr<Collectives> collectives = connect(rendezvous);
  GlooTransport gloo(second);
  at::Tensor sent = at::arange(kSize, at::kFloat).remainder(1000) + rank;
  at::Tensor own = sent.narrow(0, rank * kSlot, kSlot);
  const at::Tensor received = at::zeros({kSize});
  const at::Tensor other = received.narrow(0, (1 - rank) * kSlot, kSlot);
  const at::Tensor ours = kind == Kind::all_gather ? sent.clone() : at::zeros({kSlot});
  at::Tensor theirs = at::zeros_like(ours);

  const std::array<std::function<void()>, 3> contenders = {
      [&] {
        if (kind == Kind::all_gather) return collectives->all_gather("bench", ours)->wait();
        collectives->all_to_all("bench", received, sent)->wait();
        kernels::sum(ours, std::array<kernels::Slice, 2>{own, other});
      },
      [&] {
        (kind == Kind::all_gather ? gloo.backend()._allgather_base(theirs, own)
                                  : gloo.backend()._reduce_scatter_base(theirs, sent))
            ->wait();
      },
      [&] { trade_bytes(socket, other, own); }};
  std::array<std::vector<double>, 3> seconds;
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      collectives->exchange("start", "");
      seconds[i].push_back(seconds_for([&] {
        contenders[i]();
        collectives->exchange("end", "");
      }));
    }
  }
  if (!ours.equal(theirs)) throw Error("our result differs from Gloo's");
  return {median(seconds[0]), median(seconds[1]), median(seconds[2])};
}

void two_ranks_64MiB(benchmark::State& state, Kind kind) {
  for (auto _ : state) {
    const std::vector<Rendezvous> second = loopback_rendezvous(2);
    const std::array<Descriptor, 2> sockets = connected_sockets();
    const std::array<double, 3> seconds =
        Json::parse(props::run_local_ranks(2, [&](const Rendezvous& first) {
          return run_rank(kind, first, second[first.rank], sockets[first.rank]).dump();
        }));
    const auto [ours, theirs, floor] = seconds;
    state.SetIterationTime(ours);
    state.counters["Gloo ms"] = theirs * 1e3;
    state.counters["floor ms"] = floor * 1e3;
    state.counters["speed-up"] = theirs / ours;
  }
}

void once(benchmark::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(two_ranks_64MiB, reduce_scatter, Kind::reduce_scatter)->Apply(once);
BENCHMARK_CAPTURE(two_ranks_64MiB, all_gather, Kind::all_gather)->Apply(once);

}  // namespace
}  // namespace derail::bench
