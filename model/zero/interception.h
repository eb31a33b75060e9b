#pragma once

// Tells the engine just before an operator reads a sharded parameter.
//
// LibTorch modules have no forward hooks, so the hook is on the tensor: it carries a dispatch key
// whose fallback runs before every operator that gets the tensor. Views inherit the key and share
// the storage, so this also covers what autograd saves for backward.

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace derail {

class LayerUser {
 public:
  virtual ~LayerUser() = default;
  /// An operator is about to read these layers, so each must be attached on return.
  virtual void before_use(std::span<const std::size_t> layers) = 0;
};

/// The storage of one layer's parameters, which has memory only while that is attached.
class DetachableStorage {
 public:
  /// `like` gives the device and dtype. `name` is for messages.
  DetachableStorage(LayerUser& user, std::size_t layer, std::string name, std::int64_t size,
                    const at::Tensor& like);
  DetachableStorage(const DetachableStorage&) = delete;
  DetachableStorage& operator=(const DetachableStorage&) = delete;
  /// From then on, an operator on one of its tensors throws UsageError.
  ~DetachableStorage();

  /// Makes `parameter` a contiguous view from `offset` on, and drops its values.
  void adopt(const at::Tensor& parameter, std::int64_t offset) const;
  /// The caller keeps `memory` alive until detach().
  void attach(const at::Tensor& memory);
  void detach();

  LayerUser& user() const { return user_; }
  std::size_t layer() const { return layer_; }
  const std::string& name() const { return name_; }

 private:
  void point_at(void* data);

  LayerUser& user_;
  std::size_t layer_;
  std::string name_;
  at::Tensor like_;
  c10::Storage storage_;
};

/// Whether it is such a parameter, or a view of one.
bool is_intercepted(const at::Tensor& tensor);

}  // namespace derail
