#include "props/tools/trainer/launch.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <iostream>
#include <list>

#include "model/env/collectives.h"
#include "model/os/descriptor.h"
#include "model/os/interrupts.h"
#include "model/os/process.h"
#include "model/os/subprocess.h"

namespace derail::props {
namespace {

using namespace std::chrono_literals;

/// Once one rank has failed, the others have this long to notice and to finish their pruning.
constexpr auto kGrace = 10s;

/// A rank's exit status, in order of how well it explains a failure of the group.
enum Outcome : std::uint8_t { kReturned, kGivenUp, kLostPeer, kFailed };

/// A forked process. Through a pipe it hands over its result, or the text of its error.
class LocalRank {
 public:
  LocalRank(int rank, const std::function<std::string()>& body) : rank_(rank) {
    Pipe pipe;
    pid_ = fork_child(fmt::format("rank {}", rank), [&] {
      silence_gloo();
      return run(body, pipe.write);
    });
    pipe_ = std::move(pipe.read);
  }
  LocalRank(const LocalRank&) = delete;
  ~LocalRank() { give_up(); }

  bool running() const { return pid_ > 0; }
  int pipe() const { return pipe_.get(); }
  Outcome outcome() const { return outcome_; }
  const std::string& message() const { return message_; }

  void signal(int number) const {
    if (running()) ::kill(pid_, number);
  }

  void give_up() {
    if (!running()) return;
    signal(SIGKILL);
    reap();
    outcome_ = kGivenUp;
  }

  /// Call it when pipe() is readable.
  void read() {
    std::array<char, 4096> buffer;
    const ssize_t count = ::read(pipe(), buffer.data(), buffer.size());
    if (count > 0) message_.append(buffer.data(), count);
    if (count != 0) return;
    const int status = reap();
    outcome_ = kFailed;
    if (WIFSIGNALED(status)) {
      message_ = fmt::format("rank {} was ended by signal {} ({})", rank_, WTERMSIG(status),
                             ::strsignal(WTERMSIG(status)));
    } else if (message_.empty() && WEXITSTATUS(status) != kReturned) {
      message_ = fmt::format("rank {} exited with status {}", rank_, WEXITSTATUS(status));
    } else if (WEXITSTATUS(status) < kFailed) {
      outcome_ = static_cast<Outcome>(WEXITSTATUS(status));
    }
  }

 private:
  static Outcome run(const std::function<std::string()>& body, const Descriptor& pipe) noexcept {
    const auto report = [&](Outcome outcome, const char* text) {
      return ::dprintf(pipe.get(), "%s", text) < 0 ? kFailed : outcome;
    };
    try {
      return report(kReturned, body().c_str());
    } catch (const PeerError& error) {
      return report(kLostPeer, error.what());
    } catch (const std::exception& error) {
      return report(kFailed, error.what());
    }
  }

  int reap() {
    const int status = reap_child(std::exchange(pid_, -1));
    pipe_ = Descriptor();
    return status;
  }

  int rank_;
  pid_t pid_ = -1;
  Descriptor pipe_;
  Outcome outcome_ = kReturned;
  std::string message_;
};

void supervise(std::list<LocalRank>& ranks) {
  Deadline deadline = kNoDeadline;
  bool told_to_stop = false;
  while (std::ranges::any_of(ranks, &LocalRank::running)) {
    std::vector<pollfd> pipes;
    for (const LocalRank& rank : ranks) pipes.push_back({rank.pipe(), POLLIN, 0});
    ::poll(pipes.data(), pipes.size(), /*timeout=*/100);
    const bool tell_to_stop = interrupted() && !std::exchange(told_to_stop, true);
    auto polled = pipes.begin();
    for (LocalRank& rank : ranks) {
      if ((polled++)->revents != 0) rank.read();
      if (tell_to_stop) rank.signal(interrupting_signal());
      if (rank.outcome() != kReturned) deadline = std::min(deadline, deadline_in(kGrace));
      if (std::chrono::steady_clock::now() > deadline) rank.give_up();
    }
  }
}

}  // namespace

void silence_gloo() { std::cout.setstate(std::ios::failbit); }

std::string run_local_ranks(int count, const std::function<std::string(const Rendezvous&)>& rank) {
  // Inherited as ignored, it would have the ranks reaped before their status is read.
  std::signal(SIGCHLD, SIG_DFL);
  std::list<LocalRank> ranks;
  for (Rendezvous& rendezvous : loopback_rendezvous(count)) {
    ranks.emplace_back(rendezvous.rank, [&] { return rank(rendezvous); });
    // Only rank 0 may hold the port, so that it closes if rank 0 dies.
    rendezvous.listener.reset();
  }
  supervise(ranks);
  const LocalRank& worst = *std::ranges::max_element(ranks, {}, &LocalRank::outcome);
  if (worst.outcome() != kReturned) throw Error(worst.message());
  return ranks.front().message();
}

}  // namespace derail::props
