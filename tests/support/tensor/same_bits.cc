#include "tests/support/tensor/same_bits.h"

#include <ATen/core/Formatting.h>

#include <cstring>

namespace derail::testing {

::testing::AssertionResult same_bits(const at::Tensor& actual, const at::Tensor& expected) {
  const at::Tensor a = actual.detach().cpu().contiguous();
  const at::Tensor b = expected.detach().cpu().contiguous();
  if (a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
      (a.numel() == 0 || std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0)) {
    return ::testing::AssertionSuccess();
  }
  constexpr int kMostShown = 32;
  return ::testing::AssertionFailure()
         << "got " << a.sizes() << "\n"
         << a.flatten().slice(0, 0, kMostShown) << "\nexpected " << b.sizes() << "\n"
         << b.flatten().slice(0, 0, kMostShown);
}

}  // namespace derail::testing
