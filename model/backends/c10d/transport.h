#pragma once

// What lies between the collectives and c10d, whose headers are slow to compile.

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "model/backends/rendezvous.h"
#include "model/env/collectives.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

namespace derail {

/// A c10d process group on Gloo, and the store through which its ranks met. Failures are c10d's
/// and Gloo's own exceptions.
class GlooTransport {
 public:
  /// Waits for a transfer to end, and keeps its tensor alive.
  using Transfer = std::function<void()>;

  explicit GlooTransport(const Rendezvous& rendezvous);
  GlooTransport(const GlooTransport&) = delete;
  ~GlooTransport();

  Transfer send(const at::Tensor& tensor, int peer, int tag);
  Transfer receive(const at::Tensor& tensor, int peer, int tag);

  c10d::Backend& backend();
  const c10::intrusive_ptr<c10d::Store>& store() const;

 private:
  struct Group;
  std::unique_ptr<Group> group_;
};

/// Adds NCCL for CUDA tensors to `host`, which gets all else. Only CUDA builds define it. A group
/// of one has no `transport`.
std::unique_ptr<Collectives> with_nccl(std::unique_ptr<Collectives> host,
                                       const GlooTransport* transport, c10::Device device,
                                       std::chrono::milliseconds timeout);

/// What an exception from c10d says, without its source positions, advice and stack.
std::string cause_of(const std::exception& error);

/// The number of elements in one slot. Throws std::logic_error unless `tensor` is flat and
/// contiguous, on `device`, and a whole number of slots.
std::int64_t checked_slot_size(const at::Tensor& tensor, int slots, c10::Device device);
/// The same for both tensors of an all-to-all, which must be alike.
std::int64_t checked_slot_size(const at::Tensor& received, const at::Tensor& sent, int slots,
                               c10::Device device);

}  // namespace derail
