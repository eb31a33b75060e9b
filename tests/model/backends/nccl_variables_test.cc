#include "model/backends/nccl_variables.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>

namespace derail {
namespace {

using ::testing::ElementsAre;

constexpr std::array kNames = {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "TORCH_NCCL_DUMP_ON_TIMEOUT",
                               "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"};

std::vector<std::string> values() {
  std::vector<std::string> found;
  for (const char* name : kNames) {
    const char* value = std::getenv(name);
    found.emplace_back(value != nullptr ? value : "unset");
  }
  return found;
}

class NcclSettings : public ::testing::Test {
  void SetUp() override { TearDown(); }
  void TearDown() override {
    for (const char* name : kNames) ::unsetenv(name);
  }
};

TEST_F(NcclSettings, TakeAwayBothWaitsAndAreThenPutBack) {
  ::setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1", /*overwrite=*/1);
  {
    const NcclVariables variables;
    EXPECT_THAT(values(), ElementsAre("2", "0", "0"));
  }
  EXPECT_THAT(values(), ElementsAre("1", "unset", "unset"));
}

TEST_F(NcclSettings, LeaveTimeForADumpThatWasAskedFor) {
  ::setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "1", /*overwrite=*/1);
  const NcclVariables variables;
  EXPECT_THAT(values(), ElementsAre("2", "1", "unset"));
}

}  // namespace
}  // namespace derail
