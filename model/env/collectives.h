#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/error.h"

namespace at {
class Tensor;
}

namespace derail {

/// A peer died, or did not answer in time. The group cannot be used again.
class PeerError : public Error {
 public:
  using Error::Error;
};

/// One rank's view of its group. Every rank makes the same calls in the same order, from one
/// thread at a time. A `purpose` names a call in reports, and must be the same on every rank.
class Peers {
 public:
  virtual ~Peers() = default;
  virtual int rank() const = 0;
  virtual int world_size() const = 0;
  /// Every rank's message, in rank order. It returns once all have called, so it is also a barrier.
  virtual std::vector<std::string> exchange(std::string_view purpose, std::string message) = 0;
};

/// A collective in flight. Until wait() returns, its outputs hold garbage and its inputs must not
/// change. Dropping it unwaited is safe, and leaves the outputs garbage.
class Work {
 public:
  virtual ~Work() = default;
  virtual void wait() = 0;

  /// Takes the elements from `first` on of this rank's slot of each rank's `sent`, in rank order.
  /// The tensors are valid only during the call. It must not change them, or use the group.
  using TakePart = std::function<void(std::int64_t first, std::span<const at::Tensor> pieces)>;
  /// Once, in place of wait(), for an all_to_all whose result is read once. A back end may then
  /// save a copy: it shows all of the result to `take`, part by part, and leaves garbage in
  /// `received`. If it returns false, it has only waited.
  virtual bool wait_in_parts(const TakePart& /*take*/) {
    wait();
    return false;
  }
};

/// Collectives only move data. All arithmetic is the caller's, in rank order, which is why a run
/// has the same bits on every back end. Tensors are flat and contiguous; a *slot* is one of
/// world_size() equal parts.
class Collectives : public Peers {
 public:
  /// Slot r of `received` gets this rank's slot of rank r's `sent`. This rank's own slot of
  /// `received` is left alone, since the caller has those values already.
  virtual std::unique_ptr<Work> all_to_all(std::string_view purpose, const at::Tensor& received,
                                           const at::Tensor& sent) = 0;
  /// In place: slot r of `buffer` gets slot r of rank r's buffer.
  virtual std::unique_ptr<Work> all_gather(std::string_view purpose, const at::Tensor& buffer) = 0;
  /// In place: `buffer` gets rank `root`'s.
  virtual std::unique_ptr<Work> broadcast(std::string_view purpose, const at::Tensor& buffer,
                                          int root) = 0;
};

}  // namespace derail
