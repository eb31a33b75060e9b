#include "model/backends/c10d/transport.h"

#include <ATen/core/Tensor.h>
#include <fmt/format.h>

#include <stdexcept>
#include <string_view>

namespace derail {

std::string cause_of(const std::exception& error) {
  std::string_view text = error.what();
  text = text.substr(0, text.find('\n'));
  if (const auto end = text.find("] "); text.starts_with('[') && end != std::string_view::npos) {
    text.remove_prefix(end + 2);
  }
  text = text.substr(0, text.find(". This is typically"));
  if (text.ends_with('.')) text.remove_suffix(1);
  return std::string(text);
}

std::int64_t checked_slot_size(const at::Tensor& tensor, int slots, c10::Device device) {
  if (tensor.device() != device) {
    throw std::logic_error(fmt::format("a collective on {} was given a tensor on {}", device.str(),
                                       tensor.device().str()));
  }
  if (tensor.dim() != 1 || !tensor.is_contiguous() || tensor.numel() % slots != 0) {
    throw std::logic_error(
        fmt::format("a collective needs a flat, contiguous tensor of {} equal parts", slots));
  }
  return tensor.numel() / slots;
}

std::int64_t checked_slot_size(const at::Tensor& received, const at::Tensor& sent, int slots,
                               c10::Device device) {
  const std::int64_t size = checked_slot_size(sent, slots, device);
  if (checked_slot_size(received, slots, device) != size || received.dtype() != sent.dtype()) {
    throw std::logic_error("the tensors of an all-to-all differ in size or dtype");
  }
  return size;
}

}  // namespace derail
