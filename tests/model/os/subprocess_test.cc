#include "model/os/subprocess.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <csignal>
#include <fstream>

#include "model/env/error.h"
#include "tests/support/scratch.h"

namespace derail {
namespace {

using namespace std::chrono_literals;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

SubprocessOptions shell(const std::string& script) { return {{"sh", "-c", script}}; }

TEST(Subprocess, TalksInLines) {
  Subprocess child(shell(R"(read word; printf '%s\r\nlast' "$word"; echo oops >&2; exit 3)"));
  EXPECT_TRUE(child.write("hello\n"));
  EXPECT_EQ(child.read_line(), "hello");
  EXPECT_EQ(child.read_line(), "last");
  EXPECT_EQ(child.read_line(), std::nullopt);
  EXPECT_EQ(child.wait(), 3);
  EXPECT_EQ(child.output(), "oops\n");
}

TEST(Subprocess, TakesAnEnvironmentAndADirectory) {
  const testing::Scratch scratch;
  scratch.write("here", "yes");
  Subprocess child({{"sh", "-c", "echo $HOME; cat here"}, {"HOME=/other"}, scratch.path(), true});
  EXPECT_EQ(child.wait(), 0);
  EXPECT_EQ(child.output(), "/other\nyes");
}

TEST(Subprocess, NamesAProgramThatIsMissing) {
  EXPECT_THAT([] { Subprocess({{"no-such-program"}}); },
              ThrowsMessage<Error>(HasSubstr("cannot run no-such-program: No such file")));
}

TEST(Subprocess, GivesUpAtTheDeadlineAndKeepsTheTailOfAFlood) {
  Subprocess child(shell("head -c 300000 /dev/zero >&2; echo end >&2; echo ready; exec sleep 900"));
  EXPECT_EQ(child.read_line(), "ready");
  EXPECT_EQ(child.read_line(deadline_in(5ms)), std::nullopt);
  EXPECT_EQ(child.wait(deadline_in(5ms)), std::nullopt);
  EXPECT_EQ(child.output().size(), Subprocess::kMaxOutputBytes);
  EXPECT_THAT(child.output(), EndsWith("end\n"));
  child.kill();
  EXPECT_EQ(child.wait(), 128 + SIGKILL);
}

TEST(Subprocess, WritingToAChildThatHasGoneIsNoSignal) {
  Subprocess child(shell("exit 0"));
  EXPECT_EQ(child.wait(), 0);
  EXPECT_FALSE(child.write("anyone?\n"));
}

TEST(Subprocess, KillsTheWholeGroup) {
  const testing::Scratch scratch;
  const std::string fifo = scratch / "fifo";
  ASSERT_EQ(::mkfifo(fifo.c_str(), 0600), 0);
  Subprocess child({{"sh", "-c", "sleep 900 >fifo &"}, {}, scratch.path()});
  std::ifstream held(fifo);
  EXPECT_EQ(child.wait(), 0);
  child.kill();
  EXPECT_EQ(held.get(), EOF);
}

}  // namespace
}  // namespace derail
