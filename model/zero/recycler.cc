#include "model/zero/recycler.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <utility>

namespace derail {
namespace {

constexpr std::size_t kSmallestBytes = std::size_t{1} << 20;
// Two are in flight while a third is computed.
constexpr std::size_t kMostAvailable = 3;

thread_local Recycler* offering = nullptr;

class RecyclingAllocator final : public c10::Allocator {
 public:
  RecyclingAllocator() { c10::SetCPUAllocator(this); }

  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes >= kSmallestBytes && offering != nullptr) {
      if (c10::DataPtr memory = offering->take(bytes)) return memory;
    }
    return real_->allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return real_->raw_deleter(); }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    real_->copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* real_ = c10::GetCPUAllocator();
};

const c10::Allocator& recycling_allocator() {
  // Never destroyed, since tensors may be made while the process ends.
  static const auto* const allocator = new RecyclingAllocator();
  return *allocator;
}

bool is_available(const c10::Storage& storage) { return storage.use_count() == 1; }

}  // namespace

void Recycler::watch(const at::Tensor& gradient) {
  if (!gradient.is_cpu() || !gradient.has_storage() || gradient.nbytes() < kSmallestBytes ||
      gradient.numel() > most_elements_) {
    return;
  }
  const c10::Storage& storage = gradient.storage();
  // Only what the allocator could have returned itself.
  if (storage.allocator() != &recycling_allocator() || storage.nbytes() != gradient.nbytes() ||
      storage.data_ptr().get_deleter() != recycling_allocator().raw_deleter()) {
    return;
  }
  trim();
  // Two parameters can be given one gradient.
  const auto is_it = [&](const c10::Storage& known) { return known.is_alias_of(storage); };
  if (std::ranges::none_of(watched_, is_it)) watched_.push_back(storage);
}

void Recycler::trim() {
  std::size_t available = 0;
  for (std::size_t at = watched_.size(); at-- > 0;) {
    if (is_available(watched_[at]) && ++available > kMostAvailable) {
      watched_.erase(watched_.begin() + at);
    }
  }
}

c10::DataPtr Recycler::take(std::size_t bytes) {
  // The latest is the likeliest to be in the cache.
  for (std::size_t at = watched_.size(); at-- > 0;) {
    if (!is_available(watched_[at]) || watched_[at].nbytes() != bytes) continue;
    c10::DataPtr memory = watched_[at].set_data_ptr({});
    watched_.erase(watched_.begin() + at);
    return memory;
  }
  return {};
}

Recycler::Offer::Offer(Recycler& recycler) : outer_(std::exchange(offering, &recycler)) {}

Recycler::Offer::~Offer() { offering = outer_; }

}  // namespace derail
