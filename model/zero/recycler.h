#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace derail {

/// Gives the host memory of large gradients that have been reduced back to autograd, for the next
/// ones. malloc would return it to the system, and each gradient would be paged in anew. A GPU's
/// allocator does this by itself.
///
/// The first large gradient puts a thin layer over LibTorch's CPU allocator, for the life of the
/// process. It passes everything through, except on a thread that is inside an Offer.
class Recycler {
 public:
  /// It keeps a few gradients of at most `most_elements` each.
  explicit Recycler(std::int64_t most_elements) : most_elements_(most_elements) {}

  /// Its memory becomes available once nothing else refers to it.
  void watch(const at::Tensor& gradient);
  /// Frees all but the few latest of the available ones.
  void trim();
  /// Null unless memory of exactly this size is available.
  c10::DataPtr take(std::size_t bytes);

  /// While it lives, tensors made on this thread may get recycled memory.
  class Offer {
   public:
    explicit Offer(Recycler& recycler);
    Offer(const Offer&) = delete;
    Offer& operator=(const Offer&) = delete;
    ~Offer();

   private:
    Recycler* outer_;
  };

 private:
  std::int64_t most_elements_;
  /// Oldest first.
  std::vector<c10::Storage> watched_;
};

}  // namespace derail
