#include "props/tools/conform/ranks.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "model/env/error.h"
#include "tests/support/scratch.h"

namespace derail::props::conform {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// A driver in shell, whose rank 1 misbehaves as the case's setting says.
constexpr std::string_view kDriver = R"sh(
echo started >>"$0.starts"
echo '{a framework that prints'
while read -r request; do
  case "$RANK $request" in
    *hello*)
      echo '{"reply": "hello", "protocol": 1, "name": "Shell", "versions": {}, "stages": [0],' \
        '"variants": [[]], "documented": [], "ruled_out": []}'
      continue ;;
    1*dies*) echo 'out of memory' >&2; exit 3 ;;
    1*hangs*) sleep 600 ;;
    1*chatters*) head -c 300000 /dev/zero >&2; touch "$0.done" ;;
    0*chatters*) until [ -e "$0.done" ]; do sleep 0.01; done ;;
    1*rambles*) echo '{"reply": "run", "readings": 7}'; continue ;;
  esac
  echo '{"reply": "run", "readings": [{"op": 1, "applied": [[1]]}]}'
done
)sh";

class ConformRanks : public ::testing::Test {
 protected:
  Outcome run(const std::string& setting) {
    if (!target_) target_ = start_ranks(options_);
    return target_->run({{1, true, parse_ops("backward step")}, {setting}}, 0);
  }
  std::ptrdiff_t starts() {
    return std::ranges::count(testing::file_bytes(options_.framework + ".starts"), '\n');
  }

  testing::Scratch scratch_;
  RankOptions options_{.framework = scratch_.write("my driver.sh", kDriver),
                       .python = "sh",
                       .hang_after = std::chrono::minutes(5)};
  std::unique_ptr<Target> target_;
};

TEST_F(ConformRanks, StayAliveBetweenCasesHoweverMuchTheyPrint) {
  EXPECT_EQ(describe(run("plain")), "op 1 applies 0");
  EXPECT_EQ(describe(run("chatters")), "op 1 applies 0");
  EXPECT_EQ(starts(), 2);
}

TEST_F(ConformRanks, StartAgainAfterOneDies) {
  EXPECT_EQ(describe(run("dies")), "rank 1 ended with status 3: out of memory");
  EXPECT_EQ(describe(run("plain")), "op 1 applies 0");
  EXPECT_EQ(starts(), 4);
}

TEST_F(ConformRanks, StartAgainAfterOneHangs) {
  options_.hang_after = std::chrono::milliseconds(100);
  EXPECT_EQ(run("hangs").ending, Outcome::Ending::hung);
  EXPECT_EQ(run("hangs").ending, Outcome::Ending::hung);
  EXPECT_EQ(starts(), 4);
}

TEST_F(ConformRanks, AReplyThatBreaksTheProtocolIsAnErrorAndNoFinding) {
  EXPECT_THAT([&] { run("rambles"); },
              ThrowsMessage<UsageError>(HasSubstr("the driver's reply to run: readings")));
}

TEST_F(ConformRanks, SayWhatToInstall) {
  options_.framework = "deepspeed";
  options_.python = scratch_ / "no-python";
  EXPECT_THAT([&] { run("plain"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("no-python"), HasSubstr("Install Python"),
                                         HasSubstr("pip install torch deepspeed"))));
}

TEST_F(ConformRanks, SuggestAFramework) {
  options_.framework = "deepsped";
  EXPECT_THAT([&] { run("plain"); }, ThrowsMessage<UsageError>(HasSubstr("deepspeed")));
}

}  // namespace
}  // namespace derail::props::conform
