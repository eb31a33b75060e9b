#pragma once

// Sends and receives between ranks on one host. docs/transport.md says why it is built this way.

#include <atomic>
#include <chrono>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "model/backends/shm/cores.h"
#include "model/backends/shm/link.h"

namespace derail::shm {

/// After this, no call of the transport may be used but its destructor.
class NeighbourLost : public Error {
 public:
  NeighbourLost(int lost_rank, const std::string& cause) : Error(cause), rank(lost_rank) {}
  int rank;
};

/// For one thread at a time, which moves the bytes while it waits. A helper thread moves them only
/// if a neighbour is kept waiting, so a call ends once all ranks have made it, whatever they do
/// next.
class Transport {
 public:
  /// Takes bytes from `offset` on, as many of each neighbour, in rank order.
  using TakePart =
      std::function<void(std::size_t offset, std::span<const std::span<const char>> pieces)>;

  /// There is at least one neighbour. `timeout` is the longest wait for one to do anything.
  Transport(Neighbourhood neighbourhood, std::chrono::milliseconds timeout,
            decltype(&count_runnable_threads) count_runnable = count_runnable_threads);
  ~Transport();

  std::size_t neighbour_count() const { return links_.size(); }
  bool reaches(int rank) const;

  // A message is not empty, and its call is numbered from 1.
  void send(int rank, Message message);
  void receive(int rank, Message message);

  /// Waits for the messages of `call` and of the calls before it.
  void finish(std::uint64_t call);
  /// The same for a call that receives as many bytes from each neighbour, into `destinations`. But
  /// it shows them to `take`, in order, where they lie, and may never fill the destinations.
  void finish_in_parts(std::uint64_t call, std::span<const std::span<const char>> destinations,
                       const TakePart& take);

 private:
  std::unique_lock<std::mutex> take_over();
  Link& link_to(int rank);
  bool advance(std::uint64_t last_call);
  bool is_done_with(std::uint64_t last_call) const;
  void await_progress(std::uint64_t call, const std::function<bool()>& step);
  void avoid_neighbours(std::chrono::steady_clock::time_point now);
  void chase_neighbours(std::uint64_t call, bool is_overdue) const;
  void help();

  std::unique_ptr<Segment> own_;
  std::vector<Link> links_;
  std::chrono::milliseconds timeout_;
  decltype(&count_runnable_threads) count_runnable_;
  std::chrono::steady_clock::time_point next_move_;
  /// Held by whichever thread uses the links.
  std::mutex mutex_;
  std::atomic<bool> is_wanted_back_ = false;
  std::atomic<bool> is_closing_ = false;
  std::thread helper_;
};

}  // namespace derail::shm
