#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/text/json.h"
#include "tests/support/program.h"
#include "tests/support/scratch.h"

namespace derail::testing {
namespace {

using ::testing::HasSubstr;

TEST(Loop, GivesTheCountsAsJson) {
  const Finished loop = run_derail({"loop", "--stage", "3", "--world", "2", "--gas", "2",
                                    "--repeat", "2", "--json", "zero_grad backward step"});
  EXPECT_EQ(loop.status, 0) << loop.err;
  EXPECT_EQ(dump_json(parse_json(loop.out, "stdout")),
            R"({"updates":[{"op":5,"counts":{"0":1,"1":1}}],"zero_grad_warnings":1})");
}

TEST(Loop, FlagsOverrideTheConfigAndTheTextSaysWhatBecameOfEachMicroBatch) {
  const Scratch scratch;
  const std::string config = scratch.write("ds.json", R"({"train_batch_size": 24,
      "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 4, "steps_per_print": 1,
      "fp16": {"enabled": true, "hysteresis": 1}, "zero_optimization": {"stage": 1}})");
  const Finished loop =
      run_derail({"loop", "--config", config, "--stage", "2", "--gas", "1",
                  "backward step backward:inf step backward zero_grad step backward"});
  EXPECT_EQ(loop.status, 0);
  EXPECT_THAT(loop.err, HasSubstr("steps_per_print"));
  EXPECT_EQ(loop.out,
            "stage 2 on 3 ranks, gas 1, fp16\n"
            "  op 1    step applies micro-batch 0 once\n"
            "  op 3    step skips the update for an overflow, and drops micro-batch 1\n"
            "  op 5    zero_grad drops micro-batch 2\n"
            "  op 6    step has nothing to apply\n"
            "  at the end, the window still holds micro-batch 3\n"
            "loss scale after each update: 65536, 32768\n"
            "1 update, 0 zero_grad warnings\n");
}

TEST(Loop, ABadOpIsBadUsage) {
  for (const char* ops : {"backward setp", "no_sync:begin step"}) {
    const Finished loop = run_derail({"loop", ops});
    EXPECT_EQ(loop.status, 2);
    EXPECT_THAT(loop.err, HasSubstr("op 1"));
  }
}

}  // namespace
}  // namespace derail::testing
