#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "props/tools/run/report.h"
#include "tests/props/tools/run/made_up_run.h"

namespace derail::props::job {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;

Report what_ran(const Reference& reference) {
  Report report;
  describe_what_ran(reference, report);
  return report;
}

TEST(WhatRan, JoinsWhatTheRanksHaveSeen) {
  Reference reference = made_up_reference();
  auto& ranks = reference.uninterrupted.ranks;
  ranks[0].setup = {"Trainer", "5.27.1", {"FSDP2"}, "bf16"};
  ranks[1].setup = {"Trainer", "5.27.1", {"FSDP2", "tensor parallelism"}, "bf16", {"A ran as B"}};
  for (auto& step : ranks[0].steps) step.micro_batches = step.update % 3 == 1 ? 5 : 2;
  const Report report = what_ran(reference);
  EXPECT_EQ(report.opening,
            "Job         Trainer 5.27.1, FSDP2, tensor parallelism, bf16, 2 ranks, gas 2; "
            "6 updates, 3 saves in /out/\n");
  EXPECT_EQ(report.json["job"]["stand_ins"], Json::array({"A ran as B"}));
  EXPECT_THAT(report.gaps, ElementsAre(Field(&Gap::sentence, "A GPU's own kernels: A ran as B.")));
}

TEST(WhatRan, NamesTheVersionOfPyTorchOnce) {
  Reference reference = made_up_reference();
  const auto versions = [&](const char* framework, const char* version) {
    reference.uninterrupted.ranks[0].setup = {
        .framework = framework, .version = version, .torch_version = "2.13.0"};
    std::vector<std::string> found;
    for (const auto& [name, value] : what_ran(reference).facts) {
      if (value.ends_with("2.13.0")) found.push_back(name);
    }
    return found;
  };
  EXPECT_THAT(versions("Trainer", "5.27.1"), ElementsAre("PyTorch"));
  EXPECT_THAT(versions("PyTorch", "2.13.0"), ElementsAre("Framework"));
}

TEST(WhatRan, ClaimsNothingOfAJobThatMakesNoUpdate) {
  Reference reference{.uninterrupted = {.ranks = {{}}, .end = sim::job::JobEnd::hung}};
  EXPECT_EQ(what_ran(reference).subject, "1 rank; 0 updates before it goes wrong");
}

}  // namespace
}  // namespace derail::props::job
