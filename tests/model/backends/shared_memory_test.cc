// Ranks here are processes. tests/model/backends/c10d has the contract of the collectives.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <random>

#include "model/backends/shm/cores.h"
#include "model/backends/shm/transport.h"
#include "model/os/process.h"
#include "tests/support/sanitizer.h"

namespace derail::shm {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

/// The messages of Peers::exchange, in memory that forked processes share.
struct Board {
  struct Round {
    std::atomic<int> arrived;
    std::array<std::array<char, 64>, 4> messages;
  };
  std::array<Round, 8> rounds;
};

class BoardPeers final : public Peers {
 public:
  BoardPeers(Board& board, int rank, int count) : board_(board), rank_(rank), count_(count) {}
  int rank() const override { return rank_; }
  int world_size() const override { return count_; }
  std::vector<std::string> exchange(std::string_view /*purpose*/, std::string message) override {
    Board::Round& round = board_.rounds.at(next_++);
    std::ranges::copy(message, round.messages.at(rank_).begin());
    for (++round.arrived; round.arrived < count_;) std::this_thread::sleep_for(1ms);
    std::vector<std::string> messages(count_);
    for (int rank = 0; rank < count_; ++rank) messages[rank] = round.messages[rank].data();
    return messages;
  }
  void wait_for_all_but_one() {
    --count_;
    exchange("", "");
  }

 private:
  Board& board_;
  int rank_;
  int count_;
  std::size_t next_ = 0;
};

/// The exit codes.
std::vector<int> in_processes(int count, const std::function<int(Peers&)>& rank_body) {
  void* memory =
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  std::vector<int> children(count);
  for (int rank = 0; rank < count; ++rank) {
    children[rank] = fork_child("rank", [&] {
      BoardPeers peers(*static_cast<Board*>(memory), rank, count);
      return rank_body(peers);
    });
  }
  for (int& child : children) child = exit_code_of(reap_child(child));
  ::munmap(memory, sizeof(Board));
  return children;
}

int count_neighbours(Peers& peers) {
  return static_cast<int>(meet_neighbours(peers, true).neighbours.size());
}

std::string bytes_for(std::uint64_t call, int from, int to, std::size_t size) {
  std::string bytes(size, '\0');
  std::minstd_rand random(100 * call + 10 * from + to);
  for (std::size_t at = 0; at < size; at += 1 + random() % 60)
    bytes[at] = static_cast<char>(random());
  return bytes;
}

/// One all-to-all that is under way.
struct Trade {
  Trade(Transport& transport, const Peers& peers, std::uint64_t number, std::size_t size)
      : call(number) {
    for (int peer = 0; peer < peers.world_size(); ++peer) {
      if (peer == peers.rank()) continue;
      expected.push_back(bytes_for(call, peer, peers.rank(), size));
      const auto in = received.emplace_back(std::make_shared<std::string>(size, '?'));
      const auto out = std::make_shared<std::string>(bytes_for(call, peers.rank(), peer, size));
      transport.receive(peer, {call, call, *in, in});
      transport.send(peer, {call, call, *out, out});
    }
  }

  bool arrives(Transport& transport, bool in_parts) const {
    std::vector<std::string> got(received.size());
    if (in_parts) {
      std::vector<std::span<const char>> destinations(got.size());
      for (std::size_t at = 0; at < got.size(); ++at) destinations[at] = *received[at];
      transport.finish_in_parts(call, destinations, [&](std::size_t, auto pieces) {
        for (std::size_t at = 0; at < got.size(); ++at) {
          got[at].append(pieces[at].data(), pieces[at].size());
        }
      });
    } else {
      transport.finish(call);
      for (std::size_t at = 0; at < got.size(); ++at) got[at] = *received[at];
    }
    return got == expected;
  }

  std::uint64_t call;
  std::vector<std::string> expected;
  std::vector<std::shared_ptr<std::string>> received;
};

TEST(SharedMemory, DeliversHoweverEachRankWaitsAndDawdles) {
  const auto body = [](Peers& peers) {
    Transport transport(meet_neighbours(peers, true), 60s);
    std::minstd_rand common(1);
    std::minstd_rand own(2 + peers.rank());
    std::vector<Trade> open;
    for (std::uint64_t call = 1; call <= 150; ++call) {
      const std::size_t most = std::size_t{1} << common() % 23;
      open.emplace_back(transport, peers, call, 1 + common() % most + (call == 9 ? 4 << 20 : 0));
      // Long enough for the helper to begin, and so to be interrupted.
      if (own() % 4 == 0) std::this_thread::sleep_for(1us * (own() % 9000));
      while (!open.empty() && (call == 150 || own() % 3 != 0)) {
        std::swap(open[own() % open.size()], open.back());
        if (!open.back().arrives(transport, own() % 2 == 0)) return 1;
        open.pop_back();
      }
    }
    return 0;
  };
  EXPECT_THAT(in_processes(4, body), ElementsAre(0, 0, 0, 0));
}

TEST(SharedMemory, ARankThatIsKilledMidwayIsNamedByTheOthers) {
  const auto body = [](Peers& peers) {
    Transport transport(meet_neighbours(peers, true), 1h);
    const Trade trade(transport, peers, 1, 4 << 20);
    if (peers.rank() == 1) ::raise(SIGKILL);
    try {
      trade.arrives(transport, peers.rank() == 0);
      // The victim's helper may have sent all of that before the kill.
      Trade(transport, peers, 2, 4 << 20).arrives(transport, peers.rank() == 0);
      return 0;
    } catch (const NeighbourLost& lost) {
      // So that neither is taken for the cause by the other.
      dynamic_cast<BoardPeers&>(peers).wait_for_all_but_one();
      return 10 + lost.rank;
    }
  };
  EXPECT_THAT(in_processes(3, body), ElementsAre(11, 128 + SIGKILL, 11));
}

TEST(SharedMemory, ASilentRankIsNamedThoughTheOthersHaveFilledTheirRings) {
  const auto body = [](Peers& peers) {
    Transport transport(meet_neighbours(peers, true), 1s);
    int blamed = 0;
    try {
      if (peers.rank() != 2) Trade(transport, peers, 1, 4 << 20).arrives(transport, true);
    } catch (const NeighbourLost& lost) {
      blamed = lost.rank;
    }
    peers.exchange("all have given up", "");
    return blamed;
  };
  EXPECT_THAT(in_processes(3, body), ElementsAre(2, 2, 0));
}

TEST(SharedMemory, WhatARankSentBeforeItEndedStillArrives) {
  const auto body = [](Peers& peers) {
    Transport transport(meet_neighbours(peers, true), 60s);
    std::string text = peers.rank() == 2 ? "??" : "ok";
    if (peers.rank() == 1) std::this_thread::sleep_for(100ms);
    if (peers.rank() == 2) {
      transport.receive(0, {1, 1, std::span(text).first(1)});
      transport.receive(1, {1, 1, std::span(text).last(1)});
      const std::array destinations{std::span<const char>(text).first(1),
                                    std::span<const char>(text).last(1)};
      std::string got;
      transport.finish_in_parts(
          1, destinations, [&](std::size_t, auto pieces) { got = {pieces[0][0], pieces[1][0]}; });
      return got == "ok" ? 0 : 1;
    }
    transport.send(2, {1, 1, std::span(text).subspan(peers.rank(), 1)});
    transport.finish(1);
    return 0;
  };
  EXPECT_THAT(in_processes(3, body), ElementsAre(0, 0, 0));
}

/// Sends a page to the other of two ranks, and gets one back.
void trade_page(Transport& transport, const Peers& peers, std::uint64_t call) {
  static std::array<char, 4096> page;
  transport.send(1 - peers.rank(), {call, call, page});
  transport.receive(1 - peers.rank(), {call, call, page});
  transport.finish(call);
}

TEST(SharedMemory, TheFirstLapOfARingFaultsNoPageIn) {
  if (testing::kIsSanitized) GTEST_SKIP() << "a sanitizer faults in pages of its own";
  const auto faults = [] {
    rusage usage{};
    ::getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
  };
  const auto body = [&](Peers& peers) {
    Transport transport(meet_neighbours(peers, true), 60s);
    trade_page(transport, peers, 1);
    const auto before = faults();
    for (std::uint64_t call = 2; call <= 250; ++call) trade_page(transport, peers, call);
    // The rings have 500 pages. The heap and the code may take some.
    return faults() - before < 200 ? 0 : 1;
  };
  EXPECT_THAT(in_processes(2, body), ElementsAre(0, 0));
}

class Cores : public ::testing::Test {
 protected:
  void SetUp() override {
    if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "there is only one core";
    while (!CPU_ISSET(first, &allowed)) ++first;
  }

  static cpu_set_t affinity() {
    cpu_set_t cores{};
    ::sched_getaffinity(0, sizeof cores, &cores);
    return cores;
  }

  void bind_to_first() const {
    cpu_set_t one{};
    CPU_SET(first, &one);
    ::sched_setaffinity(0, sizeof one, &one);
  }
  void unbind() const { ::sched_setaffinity(0, sizeof allowed, &allowed); }

  /// The scheduler too moves threads, so one try proves nothing.
  int moves_in_100_tries(const std::vector<int>& taken, std::size_t runnable = 2) const {
    int moves = 0;
    for (int i = 0; i < 100; ++i) {
      bind_to_first();
      unbind();
      move_to_free_core(taken, runnable);
      moves += ::sched_getcpu() != first ? 1 : 0;
    }
    return moves;
  }

  cpu_set_t allowed = affinity();
  int first = 0;
};

TEST_F(Cores, AThreadLeavesOneThatIsTakenAndKeepsItsAffinity) {
  EXPECT_GT(moves_in_100_tries({first}), 50);
  const cpu_set_t after = affinity();
  EXPECT_TRUE(CPU_EQUAL(&after, &allowed));
}

TEST_F(Cores, AThreadStaysIfThereAreMoreRanksThanCores) {
  EXPECT_LT(moves_in_100_tries(std::vector(CPU_COUNT(&allowed), first)), 50);
}

TEST_F(Cores, AThreadStaysIfTheOthersAreBusy) {
  EXPECT_LT(moves_in_100_tries({first}, CPU_COUNT(&allowed) + 1), 50);
  EXPECT_GE(count_runnable_threads().value_or(0), 1);
}

TEST_F(Cores, ARankThatWaitsLeavesTheOneThatItsNeighbourIsBoundTo) {
  const auto body = [&](Peers& peers) {
    Transport transport(meet_neighbours(peers, true), 60s,
                        [] { return std::optional<std::size_t>(2); });
    std::uint64_t call = 0;
    int rounds_apart = 0;
    for (int round = 0; round < 21; ++round) {
      bind_to_first();
      std::this_thread::sleep_for(15ms);
      if (peers.rank() == 1) unbind();
      for (int i = 0; i < 6; ++i) trade_page(transport, peers, ++call);
      rounds_apart += ::sched_getcpu() != first ? 1 : 0;
    }
    return rounds_apart > 10 ? 1 : 0;
  };
  EXPECT_THAT(in_processes(2, body), ElementsAre(0, 1));
}

TEST(SharedMemory, ASegmentHasNoNameAndIsClosedToOthers) {
  const Descriptor file = Segment::create(3);
  struct stat status{};
  ASSERT_EQ(::fstat(file.get(), &status), 0);
  EXPECT_EQ(status.st_nlink, 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);
}

TEST(SharedMemory, ARankOfAnotherUserIsNoNeighbour) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can become another user";
  const auto body = [](Peers& peers) {
    const bool is_ready = peers.rank() != 1 || ::setuid(65534) == 0;
    return count_neighbours(peers) + (is_ready ? 0 : 100);
  };
  EXPECT_THAT(in_processes(3, body), ElementsAre(1, 0, 1));
}

TEST(SharedMemory, ARankThatCanMakeNoSegmentIsLeftOutByAll) {
  const auto body = [](Peers& peers) {
    const rlimit small{4096, 4096};
    if (peers.rank() == 0) ::setrlimit(RLIMIT_FSIZE, &small);
    return count_neighbours(peers);
  };
  EXPECT_THAT(in_processes(3, body), ElementsAre(0, 1, 1));
}

}  // namespace
}  // namespace derail::shm
