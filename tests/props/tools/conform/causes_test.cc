#include "props/tools/conform/causes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace derail::props::conform {
namespace {

using ::testing::ElementsAre;

Finding finding(Kind kind, std::string_view features, std::string_view settings = "",
                Probe probe = Probe::plain, int stage = 0) {
  return {.kind = kind,
          .cause = united(split_words(features), split_words(settings)),
          .stages = {stage},
          .example = {.settings = split_words(settings), .probe = probe}};
}

std::vector<std::string> folded(const std::vector<Finding>& findings) {
  const Description target{.variants = {{}, {"offload"}, {"bf16"}}};
  std::vector<std::string> lines;
  for (const Cause& cause : fold_into_causes(findings, target)) {
    std::vector<std::string> names;
    for (const std::size_t index : cause) names.push_back(findings[index].name());
    lines.push_back(fmt::to_string(fmt::join(names, " ")));
  }
  return lines;
}

TEST(ConformCauses, FaultsOfAnOrdinaryLoopComeFirst) {
  EXPECT_THAT(folded({finding(Kind::refused, "no_sync"), finding(Kind::wrong, "restart-in-window"),
                      finding(Kind::stage_dependent, "optimizer.step"),
                      finding(Kind::stage_dependent, "zero_grad-in-window"),
                      finding(Kind::wrong, "", "bf16"), finding(Kind::wrong, "accumulation")}),
              ElementsAre("accumulation", "bf16", "zero_grad-in-window", "restart-in-window",
                          "optimizer.step", "no_sync"));
}

TEST(ConformCauses, TheSameCallsUnderOtherSettingsOrOnTheOptimizerAreOne) {
  EXPECT_THAT(folded({finding(Kind::stage_dependent, "optimizer.zero_grad-before-step"),
                      finding(Kind::stage_dependent, "zero_grad-before-step", "offload"),
                      finding(Kind::stage_dependent, "zero_grad-before-step"),
                      finding(Kind::refused, "zero_grad-before-step", "bf16")}),
              ElementsAre("zero_grad-before-step optimizer.zero_grad-before-step "
                          "zero_grad-before-step+offload",
                          "zero_grad-before-step+bf16"));
}

TEST(ConformCauses, AModelOrAnOptimizerIsACauseWhateverTheLoop) {
  EXPECT_THAT(folded({finding(Kind::wrong, "accumulation"),
                      finding(Kind::wrong, "accumulation", "muon", Probe::optimizer),
                      finding(Kind::wrong, "accumulation", "offload+unused", Probe::model),
                      finding(Kind::wrong, "", "tied", Probe::model),
                      finding(Kind::wrong, "", "unused", Probe::model)}),
              ElementsAre("accumulation", "accumulation+muon", "tied",
                          "unused accumulation+offload+unused"));
}

TEST(ConformCauses, FaultsOfAnyLoopAreOneOnlyIfTheyShareAStage) {
  const auto with_offload_at = [](int stage) {
    return folded({finding(Kind::wrong, "", "bf16"),
                   finding(Kind::wrong, "", "bf16+offload", Probe::plain, stage)});
  };
  EXPECT_THAT(with_offload_at(0), ElementsAre("bf16 bf16+offload"));
  EXPECT_THAT(with_offload_at(1), ElementsAre("bf16", "bf16+offload"));
}

}  // namespace
}  // namespace derail::props::conform
