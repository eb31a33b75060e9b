#include "sim/job/timeouts.h"

#include <gtest/gtest.h>

namespace derail::sim::job {
namespace {

using namespace std::chrono_literals;

Gate waiter(ThreadId thread, Duration arrived, Duration timeout) {
  return {.thread = thread, .request = WaitForCollective{.timeout = timeout}, .arrived = arrived};
}

TEST(Timeouts, TheEarliestComesFirstAndSkippedTimeDoesNotCount) {
  const Gate early = waiter(1, 0s, 30s);
  const Gate brief = waiter(2, 25s, 10s);
  const Gate sleeper{.thread = 3, .request = Sleep{1s}};
  Timeouts timeouts;
  const auto first = [&](const std::vector<const Gate*>& gates) {
    return timeouts.first(gates).value_or(Timeouts::Due());
  };
  EXPECT_FALSE(timeouts.first({&sleeper}));
  EXPECT_EQ(first({&brief, &early, &sleeper}).gate.thread, 1);

  timeouts.leave_out(20s, {&early});
  EXPECT_EQ(first({&brief, &early}).time, 35s);
  EXPECT_EQ(first({&early}).time, 50s);
  timeouts.gate_opened(early);
  EXPECT_EQ(first({&early}).time, 30s);
}

}  // namespace
}  // namespace derail::sim::job
