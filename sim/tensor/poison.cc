#include "sim/tensor/poison.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>

namespace derail::sim {
namespace {

thread_local int poisoning_scopes = 0;

class PoisoningAllocator final : public c10::Allocator {
 public:
  PoisoningAllocator() { c10::SetCPUAllocator(this); }

  c10::DataPtr allocate(std::size_t bytes) override {
    c10::DataPtr memory = real_->allocate(bytes);
    if (poisoning_scopes > 0 && bytes > 0) std::memset(memory.get(), kPoison, bytes);
    return memory;
  }
  c10::DeleterFnPtr raw_deleter() const override { return real_->raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    real_->copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* real_ = c10::GetCPUAllocator();
};

}  // namespace

PoisonFreshTensors::PoisonFreshTensors() {
  // Never destroyed, since tensors may be made while the process ends.
  [[maybe_unused]] static const auto* const allocator = new PoisoningAllocator();
  ++poisoning_scopes;
}

PoisonFreshTensors::~PoisonFreshTensors() { --poisoning_scopes; }

}  // namespace derail::sim
