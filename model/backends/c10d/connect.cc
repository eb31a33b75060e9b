// The collectives as sends and receives between pairs, straight from and into the caller's memory.
// Gloo's own collectives copy through scratch tensors, and move twice the bytes for a reduction.

#include "model/backends/c10d/connect.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "model/backends/c10d/wire.h"
#include "model/env/hash.h"

namespace derail {
namespace {

class PairwiseWork : public Work {
 public:
  PairwiseWork(std::shared_ptr<Wire> wire, WireCall call)
      : wire_(std::move(wire)), call_(std::move(call)) {}

  ~PairwiseWork() override {
    if (call_.is_finished) return;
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

 protected:
  /// It may outlive the collectives.
  std::shared_ptr<Wire> wire_;
  WireCall call_;
};

class AllToAllWork final : public PairwiseWork {
 public:
  AllToAllWork(std::shared_ptr<Wire> wire, WireCall call, at::Tensor received, at::Tensor sent)
      : PairwiseWork(std::move(wire), std::move(call)),
        received_(std::move(received)),
        sent_(std::move(sent)) {}

  bool wait_in_parts(const TakePart& take) override {
    if (!wire_->all_are_neighbours() || sent_.numel() == 0) return Work::wait_in_parts(take);
    wire_->finish_in_parts(call_, received_, sent_, take);
    return true;
  }

 private:
  at::Tensor received_;
  at::Tensor sent_;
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

class PairwiseCollectives final : public Collectives {
 public:
  explicit PairwiseCollectives(const Rendezvous& rendezvous)
      : rank_(rendezvous.rank),
        world_size_(rendezvous.world_size),
        wire_(std::make_shared<Wire>(rendezvous)) {
    // Each rank starts with its neighbour, so that they do not all turn to one at once.
    for (int i = 1; i < world_size_; ++i) peers_.push_back((rank_ + i) % world_size_);
  }

  Wire& wire() const { return *wire_; }
  int rank() const override { return rank_; }
  int world_size() const override { return world_size_; }

  std::vector<std::string> exchange(std::string_view purpose, std::string message) override {
    Envelope own{hash_bytes(purpose), message.size()};
    const std::size_t start_bytes = message.copy(own.start, sizeof own.start);
    std::vector<at::Tensor> parts(world_size_);
    for (const int peer : peers_) parts[peer] = host_bytes(sizeof own);
    const WireCall call = trade(purpose, host_copy(&own, sizeof own), parts);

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
    WireCall call = begin("all_to_all", purpose, sent);
    for (const int peer : peers_) wire_->receive(call, received, peer * size, size, peer);
    for (const int peer : peers_) wire_->send(call, sent, peer * size, size, peer);
    return std::make_unique<AllToAllWork>(wire_, std::move(call), received, sent);
  }

  std::unique_ptr<Work> all_gather(std::string_view purpose, const at::Tensor& buffer) override {
    const std::int64_t size = checked_slot_size(buffer, world_size_, c10::kCPU);
    WireCall call = begin("all_gather", purpose, buffer);
    for (const int peer : peers_) wire_->receive(call, buffer, peer * size, size, peer);
    for (const int peer : peers_) wire_->send(call, buffer, rank_ * size, size, peer);
    return std::make_unique<PairwiseWork>(wire_, std::move(call));
  }

  std::unique_ptr<Work> broadcast(std::string_view purpose, const at::Tensor& buffer,
                                  int root) override {
    const std::int64_t size = checked_slot_size(buffer, 1, c10::kCPU);
    if (root < 0 || root >= world_size_) throw std::logic_error("a broadcast's root is no rank");
    WireCall call = begin("broadcast", purpose, buffer);
    if (root == rank_) {
      for (const int peer : peers_) wire_->send(call, buffer, 0, size, peer);
    } else {
      wire_->receive(call, buffer, 0, size, root);
    }
    return std::make_unique<PairwiseWork>(wire_, std::move(call));
  }

 private:
  WireCall begin(std::string_view kind, std::string_view purpose, const at::Tensor& tensor) {
    return wire_->begin(purpose, fmt::format("{} {} {}", kind, tensor.nbytes(), purpose));
  }

  /// Sends `own` to every peer, and fills each peer's entry of `parts`.
  WireCall trade(std::string_view purpose, const at::Tensor& own,
                 const std::vector<at::Tensor>& parts) {
    WireCall call = wire_->begin(purpose, "exchange");
    for (const int peer : peers_) wire_->receive(call, parts[peer], 0, parts[peer].numel(), peer);
    for (const int peer : peers_) wire_->send(call, own, 0, own.numel(), peer);
    wire_->finish(call);
    return call;
  }

  int rank_;
  int world_size_;
  std::vector<int> peers_;
  std::shared_ptr<Wire> wire_;
};

std::unique_ptr<PairwiseCollectives> connect_hosts(const Rendezvous& rendezvous) {
  try {
    return std::make_unique<PairwiseCollectives>(rendezvous);
  } catch (const std::exception& error) {
    throw PeerError(fmt::format(
        "rank {} of {} could not meet the others at {} port {}: {}. Check that every rank was "
        "started, with the same MASTER_PORT and WORLD_SIZE. Rank 0 listens only where its "
        "MASTER_ADDR leads, which must be an address of its own that the others reach.",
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
  std::unique_ptr<PairwiseCollectives> host = connect_hosts(rendezvous);
  // This also keeps rank 0, which takes the store with it, from ending while others still join.
  host->wire().add_neighbours(shm::meet_neighbours(*host, rendezvous.shared_memory));
  if (device.is_cpu()) return host;
#ifdef DERAIL_CUDA
  if (device.is_cuda()) {
    const GlooTransport* transport = host->wire().gloo();
    return with_nccl(std::move(host), transport, device, rendezvous.timeout);
  }
#endif
  throw UsageError(
      fmt::format("this build has no collectives for {}. For CUDA, build with -DDERAIL_CUDA=ON.",
                  device.str()));
}

}  // namespace derail
