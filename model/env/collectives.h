#pragma once

#include <memory>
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
