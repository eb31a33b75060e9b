// The collectives as sends and receives between pairs, straight from and into the caller's memory.
// Gloo's own collectives copy through scratch tensors, and move twice the bytes for a reduction.

#include "model/backends/c10d/connect.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <stdexcept>
#include <utility>

#include "model/backends/c10d/transport.h"
#include "model/env/hash.h"

namespace derail {
namespace {

/// One collective's transfers.
struct Call {
  std::string purpose;
  int tag = 0;
  std::vector<std::pair<int, GlooTransport::Transfer>> transfers_by_peer;
};

/// Shared with every Work, which may outlive the collectives.
class Wire {
 public:
  explicit Wire(const Rendezvous& rendezvous) : rank_(rendezvous.rank) {
    if (rendezvous.world_size > 1) transport_.emplace(rendezvous);
  }

  const GlooTransport* transport() const { return transport_ ? &*transport_ : nullptr; }

  /// Transfers meet only if `shape` agrees, since Gloo ends the process on one of the wrong size.
  Call begin(std::string_view purpose, std::string_view shape) {
    if (failure_) throw PeerError(*failure_);
    for (Call& call : std::exchange(abandoned_, {})) finish(call);
    const std::uint64_t hash = hash_bytes(shape, calls_++);
    return {std::string(purpose), static_cast<int>(hash & std::numeric_limits<int>::max())};
  }

  void send(Call& call, const at::Tensor& tensor, int peer) {
    if (tensor.numel() == 0) return;
    attempt(call, peer, [&] {
      call.transfers_by_peer.emplace_back(peer, transport_->send(tensor, peer, call.tag));
    });
  }

  void receive(Call& call, const at::Tensor& tensor, int peer) {
    if (tensor.numel() == 0) return;
    attempt(call, peer, [&] {
      call.transfers_by_peer.emplace_back(peer, transport_->receive(tensor, peer, call.tag));
    });
  }

  void finish(Call& call) {
    for (const auto& [peer, wait] : call.transfers_by_peer) attempt(call, peer, wait);
    call.transfers_by_peer.clear();
  }

  /// Keeps its tensors alive, and finishes it before the next call begins.
  void abandon(Call call) { abandoned_.push_back(std::move(call)); }

  [[noreturn]] void fail(const Call& call, int peer, std::string_view cause) {
    failure_ = fmt::format("rank {} lost rank {} in \"{}\": {}. Look at that rank's output.", rank_,
                           peer, call.purpose, cause);
    throw PeerError(*failure_);
  }

 private:
  template <class Action>
  void attempt(const Call& call, int peer, const Action& action) {
    if (failure_) throw PeerError(*failure_);
    try {
      action();
    } catch (const std::exception& error) {  // Gloo's exceptions have no narrower public base.
      fail(call, peer, cause_of(error));
    }
  }

  int rank_;
  std::optional<GlooTransport> transport_;
  std::uint64_t calls_ = 0;
  std::vector<Call> abandoned_;
  std::optional<std::string> failure_;
};

class GlooWork final : public Work {
 public:
  GlooWork(std::shared_ptr<Wire> wire, Call call)
      : wire_(std::move(wire)), call_(std::move(call)) {}

  ~GlooWork() override {
    if (call_.transfers_by_peer.empty()) return;
    // A rank that is failing must not wait for peers that may never make this call.
    if (std::uncaught_exceptions() > 0) {
      wire_->abandon(std::move(call_));
      return;
    }
    try {
      wire_->finish(call_);
    } catch (const PeerError&) {
      // The next call throws it again.
    }
  }

  void wait() override { wire_->finish(call_); }

 private:
  std::shared_ptr<Wire> wire_;
  Call call_;
};

/// The first transfer of an exchange. Most messages fit in it, and so take one trip.
struct Envelope {
  std::uint64_t purpose_hash = 0;
  std::uint64_t message_bytes = 0;
  char start[1008] = {};
};

/// Gloo may still use it after a failure, so it is no view of the caller's memory.
at::Tensor host_bytes(std::size_t count) {
  return at::empty({static_cast<std::int64_t>(count)}, at::kByte);
}

at::Tensor host_copy(const void* bytes, std::size_t count) {
  at::Tensor copy = host_bytes(count);
  std::copy_n(static_cast<const std::uint8_t*>(bytes), count, copy.data_ptr<std::uint8_t>());
  return copy;
}

class GlooCollectives final : public Collectives {
 public:
  explicit GlooCollectives(const Rendezvous& rendezvous)
      : rank_(rendezvous.rank),
        world_size_(rendezvous.world_size),
        wire_(std::make_shared<Wire>(rendezvous)) {
    // Each rank starts with its neighbour, so that they do not all turn to one at once.
    for (int i = 1; i < world_size_; ++i) peers_.push_back((rank_ + i) % world_size_);
  }

  const GlooTransport* transport() const { return wire_->transport(); }
  int rank() const override { return rank_; }
  int world_size() const override { return world_size_; }

  std::vector<std::string> exchange(std::string_view purpose, std::string message) override {
    Envelope own{hash_bytes(purpose), message.size()};
    const std::size_t start_bytes = message.copy(own.start, sizeof own.start);
    std::vector<at::Tensor> parts(world_size_);
    for (const int peer : peers_) parts[peer] = host_bytes(sizeof own);
    const Call call = trade(purpose, host_copy(&own, sizeof own), parts);

    std::vector<std::string> messages(world_size_);
    bool more = start_bytes < message.size();
    for (const int peer : peers_) {
      Envelope envelope;
      std::memcpy(&envelope, parts[peer].const_data_ptr(), sizeof envelope);
      if (envelope.purpose_hash != own.purpose_hash)
        wire_->fail(call, peer, "it is in another call");
      messages[peer].assign(envelope.start,
                            std::min<std::size_t>(envelope.message_bytes, sizeof envelope.start));
      parts[peer] = host_bytes(envelope.message_bytes - messages[peer].size());
      more = more || parts[peer].numel() > 0;
    }
    if (more) {
      trade(purpose, host_copy(message.data() + start_bytes, message.size() - start_bytes), parts);
      for (const int peer : peers_) {
        messages[peer].append(static_cast<const char*>(parts[peer].const_data_ptr()),
                              parts[peer].nbytes());
      }
    }
    messages[rank_] = std::move(message);
    return messages;
  }

  std::unique_ptr<Work> all_to_all(std::string_view purpose, const at::Tensor& received,
                                   const at::Tensor& sent) override {
    const std::int64_t size = checked_slot_size(received, sent, world_size_, c10::kCPU);
    Call call = begin("all_to_all", purpose, sent);
    for (const int peer : peers_) wire_->receive(call, slot(received, peer, size), peer);
    for (const int peer : peers_) wire_->send(call, slot(sent, peer, size), peer);
    return std::make_unique<GlooWork>(wire_, std::move(call));
  }

  std::unique_ptr<Work> all_gather(std::string_view purpose, const at::Tensor& buffer) override {
    const std::int64_t size = checked_slot_size(buffer, world_size_, c10::kCPU);
    Call call = begin("all_gather", purpose, buffer);
    for (const int peer : peers_) wire_->receive(call, slot(buffer, peer, size), peer);
    for (const int peer : peers_) wire_->send(call, slot(buffer, rank_, size), peer);
    return std::make_unique<GlooWork>(wire_, std::move(call));
  }

  std::unique_ptr<Work> broadcast(std::string_view purpose, const at::Tensor& buffer,
                                  int root) override {
    checked_slot_size(buffer, 1, c10::kCPU);
    if (root < 0 || root >= world_size_) throw std::logic_error("a broadcast's root is no rank");
    Call call = begin("broadcast", purpose, buffer);
    if (root == rank_) {
      for (const int peer : peers_) wire_->send(call, buffer, peer);
    } else {
      wire_->receive(call, buffer, root);
    }
    return std::make_unique<GlooWork>(wire_, std::move(call));
  }

 private:
  static at::Tensor slot(const at::Tensor& tensor, int index, std::int64_t size) {
    return tensor.narrow(0, index * size, size);
  }

  Call begin(std::string_view kind, std::string_view purpose, const at::Tensor& tensor) {
    return wire_->begin(purpose, fmt::format("{} {} {}", kind, tensor.nbytes(), purpose));
  }

  /// Sends `own` to every peer, and fills each peer's entry of `parts`.
  Call trade(std::string_view purpose, const at::Tensor& own,
             const std::vector<at::Tensor>& parts) {
    Call call = wire_->begin(purpose, "exchange");
    for (const int peer : peers_) wire_->receive(call, parts[peer], peer);
    for (const int peer : peers_) wire_->send(call, own, peer);
    wire_->finish(call);
    return call;
  }

  int rank_;
  int world_size_;
  std::vector<int> peers_;
  std::shared_ptr<Wire> wire_;
};

std::unique_ptr<GlooCollectives> connect_hosts(const Rendezvous& rendezvous) {
  try {
    return std::make_unique<GlooCollectives>(rendezvous);
  } catch (const std::exception& error) {
    throw PeerError(fmt::format(
        "rank {} of {} could not meet the others at {} port {}: {}. Check that every rank was "
        "started, with the same MASTER_ADDR, MASTER_PORT and WORLD_SIZE.",
        rendezvous.rank, rendezvous.world_size, rendezvous.master_addr, rendezvous.master_port,
        cause_of(error)));
  }
}

}  // namespace

std::unique_ptr<Collectives> connect(const Rendezvous& rendezvous, c10::Device device) {
  if (rendezvous.rank < 0 || rendezvous.rank >= rendezvous.world_size) {
    throw UsageError(fmt::format("there is no rank {} in a group of {}", rendezvous.rank,
                                 rendezvous.world_size));
  }
  std::unique_ptr<GlooCollectives> host = connect_hosts(rendezvous);
  // Rank 0 takes the store with it when it ends, so it must not return while others still join.
  host->exchange("joining", "");
  if (device.is_cpu()) return host;
#ifdef DERAIL_CUDA
  if (device.is_cuda()) {
    const GlooTransport* transport = host->transport();
    return with_nccl(std::move(host), transport, device, rendezvous.timeout);
  }
#endif
  throw UsageError(
      fmt::format("this build has no collectives for {}. For CUDA, build with -DDERAIL_CUDA=ON.",
                  device.str()));
}

}  // namespace derail
