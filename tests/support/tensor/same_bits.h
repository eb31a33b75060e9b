#pragma once

#include <ATen/core/Tensor.h>
#include <gtest/gtest.h>

namespace derail::testing {

/// Same dtype, shape and bits, so that NaN equals NaN and 0 differs from -0.
::testing::AssertionResult same_bits(const at::Tensor& actual, const at::Tensor& expected);

}  // namespace derail::testing
