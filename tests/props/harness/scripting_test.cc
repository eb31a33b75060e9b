#include "props/harness/scripting.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/env/error.h"
#include "props/harness/replay.h"
#include "tests/support/fuzz.h"
#include "tests/support/toy_suite.h"

namespace derail::props {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const char* const kVersionTwo = R"({
  "derail_scenario": 2,
  "suite": "toy",
  "storage": "posix",
  "workload": {"world": 2, "steps": ["safe"]},
  "faults": [{"task": "pruner of rank 0", "effect": "eio"}],
  "holds": [
    {"task": "pruner", "call": "list", "nth": 2, "until": {"during": "save 30", "call": "return"}},
    {"call": "land", "path": "manifest"}
  ],
  "choices": [
    {"task": "reader", "choice": "nfs_cache_seconds", "value": 30},
    {"call": "put", "nth": 1, "choice": "put_is_resent", "value": true}
  ],
  "unsynced": [
    {"change": "write", "path": "eval", "power_loss": 2, "fate": "torn", "kept_bytes": 3},
    {"fate": "lost"}
  ],
  "reaches": ["toy: nowhere"]
}
)";

Scenario from_text(const std::string& text) {
  return scenario_from_json(parse_json(text, "s"), "s");
}

TEST(ScriptFile, ReadsAndWritesBackUnchanged) {
  EXPECT_EQ(format_scenario(from_text(kVersionTwo)), kVersionTwo);
}

TEST(ScriptFile, ErrorsNameThePlaceAndTheCause) {
  const std::array<const char*, 3> mistakes[] = {
      {R"(scenario": 2)", R"(scenario": 1)", R"(s: holds: it needs "derail_scenario": 2)"},
      {R"("land")", R"("return")", "holds[1].call: nothing can be held"},
      {R"("land")", R"("lands")", R"(did you mean "land")"},
      {R"("until")", R"("untill")", R"(did you mean "until")"},
      {R"({"during": "save 30", "call": "return"})", "{}",
       "holds[0].until: it does not say at which point"},
      {R"("nth": 2)", R"("nth": 0)", "holds[0].nth: expected"},
      {"nfs_cache_seconds", "nfs_cache_second", R"(did you mean "nfs_cache_seconds")"},
      {R"("value": 30)", R"("value": 61)", "choices[0].value: expected"},
      {R"("value": true)", R"("value": 1)", "choices[1].value: expected"},
      {R"("change": "write")", R"("change": "rename")", "unsynced[0].fate: it needs"},
      {R"(, "kept_bytes": 3)", "", "kept_bytes"},
      {R"("torn")", R"("lost")", "unsynced[0].kept_bytes: only a write"},
      {R"(["toy: nowhere"])", "[1]", "reaches[0]: expected"}};
  for (const auto& [from, to, message] : mistakes) {
    std::string text = kVersionTwo;
    text.replace(text.find(from), std::string_view(from).size(), to);
    EXPECT_THAT([&] { from_text(text); }, ::testing::ThrowsMessage<UsageError>(HasSubstr(message)));
  }
}

TEST(ScriptFile, DamagedFileIsRefusedOrSurvivesARoundTrip) {
  int read = 0;
  for (const std::string& text : testing::mutations(kVersionTwo, 3000)) {
    std::string once;
    try {
      once = format_scenario(from_text(text));
    } catch (const UsageError&) {
      continue;
    }
    ++read;
    EXPECT_EQ(format_scenario(from_text(once)), once);
  }
  EXPECT_GT(read, 30);
}

Replay replay_of(const Scenario& scenario) {
  return replay(testing::ToySuite(), scenario, {}, [] { return true; });
}

TEST(ScriptedReplay, NamesAllThatTheRunsDidNotDo) {
  Scenario scenario = from_text(kVersionTwo);
  scenario.script.holds[1] = {{.task = "rank 0"}, sim::Address{.call = "rename"}};
  const Replay stale = replay_of(scenario);
  EXPECT_TRUE(stale.is_stale);
  EXPECT_THAT(
      stale.notes,
      ElementsAre(HasSubstr("faults[0] matched no"), HasSubstr("holds[0] matched no"),
                  HasSubstr("holds[1] ended before"), HasSubstr("choices[0] never"),
                  HasSubstr("choices[1] never"), HasSubstr("unsynced[0] decided no"),
                  HasSubstr("unsynced[1] decided no"), HasSubstr("\"toy: nowhere\" was not")));
}

TEST(ScriptedReplay, OnlyAFileThatASearchWroteMayBeStale) {
  EXPECT_FALSE(must_not_be_stale({.version = 1}));
  EXPECT_TRUE(must_not_be_stale({.version = 2}));
  EXPECT_FALSE(must_not_be_stale({.found = "nothing-lost", .version = 2}));
  EXPECT_TRUE(must_not_be_stale({.found = "nothing-lost", .reaches = {"probe"}, .version = 2}));
}

TEST(Scripting, ARaceBecomesAHoldOrTwoAndFailsAtOnce) {
  const testing::ToySuite suite;
  int failures = 0;
  for (int seed = 0; seed < 100; ++seed) {
    const Scenario scenario = draw_scenario(suite, seed);
    if (!execute(suite, scenario).violation) continue;
    ++failures;
    Scenario small =
        from_text(format_scenario(with_script(suite, shrink(suite, scenario, {}), {})));
    EXPECT_FALSE(small.schedule);
    EXPECT_LE(small.script.holds.size() + small.faults.size(), 2) << format_scenario(small);
    small.found = "nothing-lost";
    const Replay again = replay_of(small);
    EXPECT_EQ(again.runs, 1);
    EXPECT_THAT(again.notes, ::testing::IsEmpty());
  }
  EXPECT_GT(failures, 3);
}

}  // namespace
}  // namespace derail::props
