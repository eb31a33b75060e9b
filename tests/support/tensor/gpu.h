#pragma once

#include <c10/core/Device.h>
#include <gtest/gtest.h>

#include "model/backends/tensor/device.h"
#include "model/env/error.h"

namespace derail::testing {

/// Its tests are skipped, with the reason, where there is no GPU. Give suites a name that starts
/// with Cuda.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      gpu = open_device("cuda");
    } catch (const UsageError& error) {
      GTEST_SKIP() << error.what();
    }
    use_deterministic_algorithms(gpu);
  }

  c10::Device gpu = c10::kCUDA;
};

}  // namespace derail::testing
