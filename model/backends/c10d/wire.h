#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/backends/c10d/transport.h"
#include "model/backends/shm/transport.h"

namespace derail {

/// One collective's transfers.
struct WireCall {
  std::string purpose;
  std::uint64_t number = 0;
  std::uint64_t tag = 0;
  bool is_finished = false;
  std::vector<std::pair<int, GlooTransport::Transfer>> gloo_transfers_by_peer;
};

/// Sends and receives between pairs of ranks: through shared memory between neighbours, and over
/// Gloo between the others. Once it has thrown PeerError, it always does.
class Wire {
 public:
  explicit Wire(const Rendezvous& rendezvous);

  /// No call may be under way.
  void add_neighbours(shm::Neighbourhood neighbourhood);
  const GlooTransport* gloo() const { return gloo_ ? &*gloo_ : nullptr; }
  bool all_are_neighbours() const;

  /// Transfers meet only if `shape` agrees, since Gloo ends the process on one of the wrong size.
  WireCall begin(std::string_view purpose, std::string_view shape);
  // The tensor is flat and on the host. These move `count` of its elements, from `first`.
  void send(WireCall& call, const at::Tensor& tensor, std::int64_t first, std::int64_t count,
            int peer);
  void receive(WireCall& call, const at::Tensor& tensor, std::int64_t first, std::int64_t count,
               int peer);

  void finish(WireCall& call);
  /// As Work::wait_in_parts, for an all-to-all that is not empty. All must be neighbours.
  void finish_in_parts(WireCall& call, const at::Tensor& received, const at::Tensor& sent,
                       const Work::TakePart& take);
  /// Keeps its tensors alive, and finishes it before the next call begins.
  void abandon(WireCall call) { abandoned_.push_back(std::move(call)); }

  void throw_if_failed() const;
  [[noreturn]] void fail(const WireCall& call, int peer, std::string_view cause);

 private:
  template <class Action>
  void on_gloo(const WireCall& call, int peer, const Action& action);
  template <class Action>
  void on_shared_memory(const WireCall& call, const Action& action);
  bool is_neighbour(int peer) const { return shared_memory_ && shared_memory_->reaches(peer); }

  int rank_;
  int world_size_;
  std::chrono::milliseconds timeout_;
  std::optional<GlooTransport> gloo_;
  std::optional<shm::Transport> shared_memory_;
  std::uint64_t calls_ = 0;
  std::vector<WireCall> abandoned_;
  std::optional<std::string> failure_;
};

}  // namespace derail
