#include "model/checkpoint/retention.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>

#include "model/checkpoint/store/eval_file.h"
#include "tests/model/checkpoint/cluster.h"
#include "tests/support/fuzz.h"

namespace derail::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const RetentionPolicy kOneAndBest{.keep_checkpoint_max = 1, .exporter_type = ExporterType::best};

EvalLog log_of(std::string text) { return parse_eval_log(std::move(text), "evals.txt"); }

std::string line(Step step, std::string_view auc) {
  return fmt::format("{{\"global_step\": {}, \"auc\": {}}}\n", step, auc);
}

std::vector<CheckpointInfo> checkpoints(const Steps& steps) {
  std::vector<CheckpointInfo> infos;
  for (const Step step : steps) infos.push_back({.step = step});
  return infos;
}

EvalMark mark_at_end(std::string_view text, bool voids_results = false) {
  return {text.size(), tail_checksum(text), voids_results};
}

Steps kept(const std::vector<CheckpointInfo>& complete, const RetentionPolicy& policy,
           const std::string& evals = "") {
  Steps steps;
  for (const Verdict& verdict : decide_retention(complete, policy, log_of(evals))) {
    if (verdict.kept()) steps.push_back(verdict.checkpoint.step);
  }
  return steps;
}

Steps kept(const RetentionPolicy& policy, const std::string& evals = "") {
  return kept(checkpoints({0, 10, 20, 30}), policy, evals);
}

/// As "10:auc=0.5 20:auc=0.7".
std::string results_in(const std::string& text) {
  const EvalLog log = log_of(text);
  std::string words;
  for (const EvalResult& result : log.results) {
    words += fmt::format("{}{}:{}={}", words.empty() ? "" : " ", result.step,
                         log.metrics[result.metric], result.value);
  }
  return words;
}

TEST(EvalFile, AResultThatFollowsTheStepOfATornOneKeepsItsOwn) {
  EXPECT_EQ(results_in(R"({{"global_step": 40,"global_step": 50, "auc": 0.5})"), "50:auc=0.5");
}

TEST(Retention, GivesEveryReasonThatApplies) {
  RetentionPolicy policy = kOneAndBest;
  policy.keep_every_steps = 20;
  policy.keep_awaiting_eval = 1;
  const auto verdicts = decide_retention(checkpoints({5, 10, 20, 30, 35, 40}), policy,
                                         log_of(line(10, "0.9") + line(20, "0.1")), {35});
  EXPECT_THAT(verdicts[0].reasons, ElementsAre());
  EXPECT_THAT(verdicts[1].reasons, ElementsAre(KeepReason::best));
  EXPECT_THAT(verdicts[2].reasons, ElementsAre(KeepReason::periodic));
  EXPECT_THAT(verdicts[3].reasons, ElementsAre(KeepReason::awaiting_eval));
  EXPECT_THAT(verdicts[4].reasons, ElementsAre(KeepReason::pinned));
  EXPECT_THAT(verdicts[5].reasons, ElementsAre(KeepReason::recent, KeepReason::periodic));
}

TEST(Retention, KeepsTheOnlyRecordOfTheHighestStepUntilALaterSaveHasIt) {
  std::vector<CheckpointInfo> overlapped = {{.step = 30, .highest_step = 30},
                                            {.step = 40, .highest_step = 40},
                                            {.step = 37, .highest_step = 37}};
  EXPECT_THAT(kept(overlapped, {.keep_checkpoint_max = 1}), ElementsAre(40, 37));
  overlapped.push_back({.step = 38, .highest_step = 40});
  EXPECT_THAT(kept(overlapped, {.keep_checkpoint_max = 1}), ElementsAre(38));
}

TEST(Retention, KeepsTheBestK) {
  RetentionPolicy policy = kOneAndBest;
  policy.keep_best = 2;
  const std::string evals = line(0, "0.8") + line(10, "0.1") + line(20, "0.7") + line(30, "0.2");
  EXPECT_EQ(kept(policy, evals), (Steps{0, 20, 30}));
  policy.metric_larger_is_better = false;
  EXPECT_EQ(kept(policy, evals), (Steps{10, 30}));
}

TEST(Retention, NanAndNullNeverWinButInfinityDoes) {
  EXPECT_EQ(kept(kOneAndBest, line(0, "NaN") + line(10, "null")), (Steps{30}));
  EXPECT_EQ(kept(kOneAndBest, line(0, "NaN") + line(10, "-Infinity")), (Steps{10, 30}));
  EXPECT_EQ(kept(kOneAndBest, line(0, "1e308") + line(10, "Infinity")), (Steps{10, 30}));
}

TEST(Retention, AStepsLastLineWithTheMetricCounts) {
  const std::string first = line(0, "0.9") + line(10, "0.5");
  EXPECT_EQ(kept(kOneAndBest, first + line(0, "0.1")), (Steps{10, 30}));
  EXPECT_EQ(kept(kOneAndBest, first + line(0, "NaN")), (Steps{10, 30}));
  EXPECT_EQ(kept(kOneAndBest, first + R"({"global_step": 0, "loss": 3})"), (Steps{0, 30}));
}

TEST(Retention, ATieGoesToTheStepListedFirst) {
  EXPECT_EQ(kept(kOneAndBest, line(20, "0.5") + line(10, "0.5")), (Steps{20, 30}));
  EXPECT_EQ(kept(kOneAndBest, line(20, "0.1") + line(10, "0.5") + line(20, "0.5")),
            (Steps{20, 30}));
}

TEST(Retention, AMetricThatNoResultHasNamesThoseFound) {
  const std::string evals = R"({"global_step": 0, "loss": 1, "recall": 2})";
  EXPECT_THAT(error_of<UsageError>([&] { kept(kOneAndBest, evals); }),
              AllOf(HasSubstr("evals.txt"), HasSubstr("\"auc\""), HasSubstr("loss, recall")));
}

TEST(Retention, AFileWithNoStepsIsAnError) {
  EXPECT_THAT(error_of<UsageError>([] { kept(kOneAndBest, R"({"step": 0, "auc": 1})"); }),
              HasSubstr("no line has \"global_step\""));
}

TEST(Retention, ResultsFromBeforeAStepWasSavedAgainAreVoid) {
  const std::string evals = line(10, "0.9") + line(20, "0.5");
  auto complete = checkpoints({20, 10, 30});
  complete[1].eval_mark = mark_at_end(evals, /*voids_results=*/true);
  EXPECT_EQ(kept(complete, kOneAndBest, evals), (Steps{20, 30}));
  EXPECT_EQ(kept(complete, kOneAndBest, evals + line(10, "0.6")), (Steps{10, 30}));
  // A file that was replaced says nothing of the old one's offsets.
  EXPECT_EQ(kept(complete, kOneAndBest, line(10, "0.7") + line(20, "0.6")), (Steps{10, 30}));
}

TEST(Retention, HoldsTheOldestAfterTheLastEvaluated) {
  const RetentionPolicy policy{.keep_checkpoint_max = 1, .keep_awaiting_eval = 2};
  EXPECT_EQ(kept(policy), (Steps{0, 10, 30}));
  EXPECT_EQ(kept(policy, line(0, "0.5")), (Steps{10, 20, 30}));
  EXPECT_EQ(kept(policy, line(15, "0.5")), (Steps{20, 30}));
  EXPECT_EQ(kept(policy, line(30, "0.5")), (Steps{30}));

  const std::string before_resume = line(200, "0.5");
  auto resumed = checkpoints({60, 70, 80, 90});
  for (CheckpointInfo& checkpoint : resumed) checkpoint.eval_mark = mark_at_end(before_resume);
  EXPECT_EQ(kept(resumed, policy, before_resume), (Steps{60, 70, 90}));
}

TEST(Retention, RefusesNegativeCounts) {
  EXPECT_THAT(error_of<UsageError>([] { kept({.keep_checkpoint_max = -1}); }),
              HasSubstr("keep_checkpoint_max is -1"));
}

TEST(EvalFile, ReadsAsPeopleSaveIt) {
  const std::string ten = R"({"global_step": 10, "auc": 0.5})";
  const std::string twenty = R"({ "auc":7e-1 ,"global_step":20.0 })";
  for (const std::string& text : {ten + "\n" + twenty + "\n", ten + "\n" + twenty,
                                  "\xEF\xBB\xBF" + ten + "\r\n" + twenty + "\r\n",
                                  "\n\n" + ten + " \t\n \r\n  " + twenty + "\n\n",
                                  ten + "\r" + twenty + "\r", ten + twenty}) {
    EXPECT_EQ(results_in(text), "10:auc=0.5 20:auc=0.7") << text;
    EXPECT_THAT(log_of(text).torn_lines, ElementsAre()) << text;
    EXPECT_FALSE(log_of(text).has_live_tear({})) << text;
  }
}

TEST(EvalFile, ReadsNumbersInQuotes) {
  EXPECT_EQ(results_in(R"({"global_step": "10", "auc": "0.5", "day": "2026-01-01"})"),
            "10:auc=0.5");
}

TEST(EvalFile, PassesOverWhatIsNoMetric) {
  const std::string text =
      R"({"global_step": 1, "note": "a } \" {", "ok": true, "by": {"x": [1, NaN]}, "r\u00e9": 2})"
      "\n{\"auc\": 0.5}\n[1, 2]\n";
  EXPECT_EQ(results_in(text), "1:r\xC3\xA9=2");
  EXPECT_FALSE(log_of(text).has_live_tear({}));
}

TEST(EvalFile, EveryCutOfALineIsALiveTearUntilARecordFollows) {
  const std::string whole = R"({"global_step": 20, "by": {"a": 1}, "auc": 0.75})";
  for (std::size_t cut = 1; cut < whole.size(); ++cut) {
    const std::string torn = line(10, "0.5") + whole.substr(0, cut);
    EXPECT_TRUE(log_of(torn).has_live_tear({})) << torn;
    EXPECT_TRUE(log_of(torn + "\n\n").has_live_tear({})) << torn;
    for (const std::string& glue : {std::string(), std::string("\n"), std::string(3, '\0')}) {
      const std::string healed = torn + glue + line(30, "0.9");
      EXPECT_EQ(results_in(healed), "10:auc=0.5 30:auc=0.9") << healed;
      EXPECT_FALSE(log_of(healed).has_live_tear({})) << healed;
      EXPECT_THAT(log_of(healed).torn_lines, ElementsAre(2)) << healed;
    }
  }
}

TEST(EvalFile, ATearIsDeadOnlyIfACommitSawAllOfIt) {
  const std::string torn = line(10, "0.5") + "{\"global_st";
  const std::vector<CheckpointInfo> complete = {{.eval_mark = mark_at_end(torn)}};
  EXPECT_FALSE(log_of(torn).has_live_tear(complete));
  EXPECT_TRUE(log_of(torn + "ep").has_live_tear(complete));
  EXPECT_TRUE(log_of(line(11, "0.5") + "{\"global_st").has_live_tear(complete));
}

TEST(EvalFile, ReadsWhatItWrites) {
  const std::string text = format_eval_line(3, {{"a\"\n", 0.1}, {"b", NAN}, {"c", -INFINITY}});
  EXPECT_EQ(text, "{\"global_step\": 3, \"a\\\"\\n\": 0.1, \"b\": NaN, \"c\": -Infinity}\n");
  EXPECT_EQ(results_in(text), "3:a\"\n=0.1 3:b=nan 3:c=-inf");
}

// These two would not end if the time were quadratic.
TEST(EvalFile, ReadsAMillionLines) {
  std::string text;
  for (int step = 0; step < 1'000'000; ++step) {
    text += "{\"global_step\": " + std::to_string(step) +
            (step == 10 ? ", \"auc\": 1}\n" : ", \"auc\": 0}\n");
  }
  EXPECT_EQ(kept(kOneAndBest, text), (Steps{10, 30}));
}

TEST(EvalFile, ReadsOneLongLineOfRubbish) {
  for (const std::string_view unit : {"{", "{\"a\":", "{\"", "[", "{\"a\":\"{\","}) {
    std::string text;
    while (text.size() < 1'000'000) text += unit;
    EXPECT_EQ(results_in(text + line(1, "2")), "1:auc=2") << unit;
  }
}

TEST(EvalFile, DamageNeverHidesTheLinesAroundIt) {
  const std::string sample = R"({"global_step": 20, "by": {"a": [1, "x"]}, "auc": 0.75e-3})";
  for (const std::string& damaged : mutations(sample, 3000)) {
    const std::string found = results_in(line(1, "0.5") + damaged + "\n" + line(2, "0.25"));
    EXPECT_TRUE(found.starts_with("1:auc=0.5") && found.ends_with("2:auc=0.25")) << damaged;
  }
}

}  // namespace
}  // namespace derail::testing
