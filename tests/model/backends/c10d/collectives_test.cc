#define AT_PER_OPERATOR_HEADERS

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <latch>

#include "model/backends/c10d/connect.h"
#include "sim/tensor/ranks.h"
#include "tests/support/tensor/gpu.h"
#include "tests/support/tensor/same_bits.h"

namespace derail {
namespace {

using namespace std::chrono_literals;
using derail::testing::same_bits;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

enum class Backend : std::uint8_t { simulated, gloo, shared_memory, mixed, nccl };
using Rank = std::function<void(Collectives&)>;

/// Runs each rank of a real group on a thread. Returns the errors that ended any.
std::string on_threads(std::vector<Rendezvous> group, Backend backend, const Rank& body) {
  std::vector<std::future<void>> ranks;
  for (Rendezvous& rendezvous : group) {
    rendezvous.shared_memory =
        backend == Backend::mixed ? rendezvous.rank != 1 : backend != Backend::gloo;
    ranks.push_back(std::async(std::launch::async, [&] {
      const char* const name = backend == Backend::nccl ? "cuda" : "cpu";
      body(*connect(rendezvous, open_device(name, rendezvous.rank)));
    }));
  }
  std::string problems;
  for (std::future<void>& rank : ranks) {
    try {
      rank.get();
    } catch (const std::exception& error) {
      problems += error.what();
    }
  }
  return problems;
}

class Contract : public ::testing::TestWithParam<std::tuple<Backend, int>> {
 protected:
  void SetUp() override {
    try {
      if (backend == Backend::nccl) open_device("cuda", world - 1);
    } catch (const UsageError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void on_every_rank(const Rank& body, int failures = 0) const {
    std::string problems;
    std::atomic<int> finished = 0;
    const Rank counted = [&](Collectives& collectives) {
      ASSERT_EQ(collectives.world_size(), world);
      body(collectives);
      ++finished;
    };
    if (backend == Backend::simulated) {
      sim::World cluster(/*seed=*/world);
      sim::start_tensor_ranks(cluster, world, [&](const Env&, Collectives& c) { counted(c); });
      problems = cluster.run().problems();
    } else {
      problems = on_threads(loopback_rendezvous(world), backend, counted);
    }
    EXPECT_EQ(finished, world - failures) << problems;
    EXPECT_EQ(problems.empty(), failures == 0) << problems;
  }

  at::Tensor on_device(const at::Tensor& values) const {
    return backend == Backend::nccl ? values.to(c10::kCUDA) : values;
  }

  /// Slot s holds what rank from(s) has for rank to(s).
  template <class From, class To>
  at::Tensor slots(std::int64_t size, at::ScalarType dtype, From from, To to) const {
    std::vector<at::Tensor> parts;
    for (int s = 0; s < world; ++s) {
      parts.push_back((at::arange(size).remainder(7) + 64 * from(s) + 8 * to(s)).to(dtype));
    }
    return on_device(at::cat(parts));
  }

  Backend backend = std::get<0>(GetParam());
  int world = std::get<1>(GetParam());
};

auto always(int rank) {
  return [rank](int) { return rank; };
}

auto group_sizes(Backend backend) {
  return ::testing::Combine(::testing::Values(backend), ::testing::Values(1, 2, 3));
}
INSTANTIATE_TEST_SUITE_P(Simulated, Contract, group_sizes(Backend::simulated));
INSTANTIATE_TEST_SUITE_P(Gloo, Contract, group_sizes(Backend::gloo));
INSTANTIATE_TEST_SUITE_P(SharedMemory, Contract, group_sizes(Backend::shared_memory));
// Ranks 0 and 2 share memory, and reach rank 1 as they would one on another host.
INSTANTIATE_TEST_SUITE_P(Mixed, Contract, ::testing::Values(std::tuple(Backend::mixed, 3)));
INSTANTIATE_TEST_SUITE_P(Cuda, Contract, group_sizes(Backend::nccl));

TEST_P(Contract, ExchangeGivesEveryMessageInRankOrder) {
  on_every_rank([&](Collectives& collectives) {
    for (const std::size_t step : {0, 3, 504, 1008, 100'000}) {
      std::vector<std::string> expected;
      for (int rank = 0; rank < world; ++rank) {
        expected.emplace_back(step * rank, '\0');
        for (std::size_t i = 0; i < step * rank; ++i) expected.back()[i] = char(i % 251 + rank);
      }
      EXPECT_TRUE(collectives.exchange("test", expected[collectives.rank()]) == expected) << step;
    }
  });
}

TEST_P(Contract, TensorsArriveWhileSeveralCallsAreInFlight) {
  on_every_rank([&](Collectives& collectives) {
    const int rank = collectives.rank();
    for (const auto dtype : {at::kFloat, at::kBFloat16, at::kHalf, at::kLong, at::kByte}) {
      for (const std::int64_t size : {0, 1, 5, 300'001}) {
        const at::Tensor sent = slots(size, dtype, always(rank), std::identity());
        const at::Tensor received = slots(size, dtype, always(3), always(7));
        const at::Tensor gathered = slots(size, dtype, always(rank), always(0));
        const at::Tensor told = sent.clone();
        const auto scatter = collectives.all_to_all("scatter", received, sent);
        const auto gather = collectives.all_gather("gather", gathered);
        const auto tell = collectives.broadcast("tell", told, world - 1);
        collectives.exchange("in between", "");
        for (Work* work : {tell.get(), scatter.get(), gather.get()}) work->wait();

        // A rank's own slot keeps what it held.
        const auto from = [&](int s) { return s == rank ? 3 : s; };
        const auto to = [&](int s) { return s == rank ? 7 : rank; };
        EXPECT_TRUE(same_bits(received, slots(size, dtype, from, to)));
        EXPECT_TRUE(same_bits(sent, slots(size, dtype, always(rank), std::identity())));
        EXPECT_TRUE(same_bits(gathered, slots(size, dtype, std::identity(), always(0))));
        EXPECT_TRUE(same_bits(told, slots(size, dtype, always(world - 1), std::identity())));
      }
    }
  });
}

TEST_P(Contract, PartsAddUpToWhatWaitWouldGive) {
  on_every_rank([&](Collectives& collectives) {
    const int rank = collectives.rank();
    for (const std::int64_t size : {1, 33, 1'100'001}) {
      for (const bool is_overtaken : {false, true}) {
        const at::Tensor sent = slots(size, at::kFloat, always(rank), std::identity());
        const at::Tensor received = slots(size, at::kFloat, always(rank), always(rank));
        const auto work = collectives.all_to_all("scatter", received, sent);
        if (is_overtaken) collectives.exchange("in between", "");
        const at::Tensor shown = on_device(at::zeros({world, size}));
        std::int64_t next = 0;
        const bool in_parts = work->wait_in_parts([&](std::int64_t first, auto pieces) {
          EXPECT_EQ(first, std::exchange(next, first + pieces[0].numel()));
          for (int from = 0; from < world; ++from) {
            shown[from].narrow(0, first, next - first).copy_(pieces[from]);
          }
        });
        EXPECT_EQ(in_parts, backend == Backend::shared_memory && world > 1);
        EXPECT_TRUE(same_bits(in_parts ? shown.view(-1) : received,
                              slots(size, at::kFloat, std::identity(), always(rank))));
      }
    }
  });
}

TEST_P(Contract, DroppedWorkDoesNotDisturbLaterCalls) {
  on_every_rank([&](Collectives& collectives) {
    const auto fresh = [&] {
      return slots(50'000, at::kFloat, always(collectives.rank()), always(0));
    };
    collectives.all_gather("dropped", fresh());
    try {
      const auto work = collectives.all_gather("dropped by an exception", fresh());
      throw Error("out of data");
    } catch (const Error&) {
      // Every rank recovers.
    }
    const at::Tensor buffer = fresh();
    collectives.all_gather("kept", buffer)->wait();
    EXPECT_TRUE(same_bits(buffer, slots(50'000, at::kFloat, std::identity(), always(0))));
  });
}

TEST_P(Contract, APeerThatHasFailedIsAnErrorFromThenOn) {
  const auto body = [&](Collectives& collectives) {
    if (collectives.rank() == world - 1) throw Error("out of data");
    EXPECT_THROW(collectives.exchange("too late", ""), PeerError);
    EXPECT_THROW(collectives.all_gather("later", at::zeros({world}))->wait(), PeerError);
  };
  on_every_rank(body, /*failures=*/1);
}

class RealGroup : public ::testing::TestWithParam<Backend> {};
INSTANTIATE_TEST_SUITE_P(Gloo, RealGroup, ::testing::Values(Backend::gloo));
INSTANTIATE_TEST_SUITE_P(SharedMemory, RealGroup, ::testing::Values(Backend::shared_memory));

TEST_P(RealGroup, ACallEndsThoughAPeerDoesNotWaitForIt) {
  std::vector<Rendezvous> group = loopback_rendezvous(2);
  group[0].timeout = 60s;
  std::latch has_ended(1);
  const auto body = [&](Collectives& collectives) {
    const at::Tensor buffer = at::full({4'000'000}, collectives.rank(), at::kFloat);
    const auto work = collectives.all_gather("weights", buffer);
    const std::shared_ptr<void> at_end(nullptr, [&](void*) {
      if (collectives.rank() == 0) has_ended.count_down();
    });
    if (collectives.rank() == 1) has_ended.wait();
    work->wait();
    EXPECT_EQ(buffer.sum().item<double>(), 2'000'000);
  };
  EXPECT_EQ(on_threads(group, GetParam(), body), "");
}

TEST_P(RealGroup, NamesAPeerThatStaysSilent) {
  std::vector<Rendezvous> group = loopback_rendezvous(2);
  group[0].timeout = 3s;
  std::latch gave_up(1);
  const auto body = [&](Collectives& collectives) {
    if (collectives.rank() == 1) return gave_up.wait();
    const std::shared_ptr<void> at_end(nullptr, [&](void*) { gave_up.count_down(); });
    collectives.all_gather("weights", at::zeros({2}))->wait();
  };
  EXPECT_THAT(on_threads(group, GetParam(), body),
              HasSubstr("rank 0 lost rank 1 in \"weights\": Timed out waiting 3000ms"));
}

TEST_P(RealGroup, NamesAPeerThatIsInAnotherCall) {
  const auto body = [](Collectives& c) { c.exchange(c.rank() == 0 ? "save" : "step", ""); };
  EXPECT_THAT(on_threads(loopback_rendezvous(2), GetParam(), body),
              HasSubstr("it is in another call"));
}

TEST(Gloo, GivesUpOnARankThatNeverJoins) {
  Rendezvous first = loopback_rendezvous(2).front();
  first.timeout = 500ms;
  EXPECT_THAT([&] { connect(first); },
              ThrowsMessage<PeerError>(HasSubstr("rank 0 of 2 could not meet the others")));
}

TEST(Gloo, RefusesTensorsThatItCannotMove) {
  const auto alone = connect({});
  for (const at::Tensor& bad :
       {at::zeros({4}).slice(0, 0, 4, 2), at::zeros({2, 2}), at::zeros({2}, c10::kMeta)}) {
    EXPECT_THROW(alone->all_gather("bad", bad), std::logic_error);
  }
  EXPECT_THROW(alone->all_to_all("bad", at::zeros({2}), at::zeros({3})), std::logic_error);
}

TEST(Device, RefusesWhatCannotBeUsed) {
  EXPECT_EQ(open_device("cpu"), c10::Device(c10::kCPU));
  for (const char* name : {"gpu", "", "cuda:", "cuda:-1", "cuda:1x"}) {
    EXPECT_THAT([&] { open_device(name); }, ThrowsMessage<UsageError>(HasSubstr("is not known")));
  }
  EXPECT_THAT([] { open_device("cuda:100"); }, ThrowsMessage<UsageError>(HasSubstr("CUDA")));
}

}  // namespace
}  // namespace derail
