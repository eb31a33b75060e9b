#include "model/os/broken_pipes.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <future>

#include "model/os/process.h"
#include "tests/support/sanitizer.h"

namespace derail {
namespace {

int error_of_a_write_that_nobody_reads() {
  Pipe pipe;
  pipe.read = Descriptor();
  return ::write(pipe.write.get(), "!", 1) < 0 ? errno : 0;
}

int exit_code_of_child(const std::function<int()>& body) {
  return exit_code_of(reap_child(fork_child("a test", [&] {
    ::signal(SIGPIPE, SIG_DFL);
    return body();
  })));
}

TEST(IgnoreBrokenPipes, LeavesOnlyTheError) {
  const auto body = [] {
    const IgnoreBrokenPipes ignore;
    return error_of_a_write_that_nobody_reads();
  };
  EXPECT_EQ(exit_code_of_child(body), EPIPE);
}

TEST(IgnoreBrokenPipes, LastsInAThreadThatWasStartedMeanwhile) {
  const auto body = [] {
    std::promise<void> go;
    std::future<int> error;
    {
      const IgnoreBrokenPipes ignore;
      error = std::async(std::launch::async, [&] {
        go.get_future().wait();
        const int own = error_of_a_write_that_nobody_reads();
        // A sanitizer unblocks SIGPIPE as a thread ends, and so delivers the one that is pending.
        if (testing::kIsSanitized) ::_exit(own);
        return own;
      });
    }
    go.set_value();
    return error.get();
  };
  EXPECT_EQ(exit_code_of_child(body), EPIPE);
}

TEST(IgnoreBrokenPipes, EndsWithItsScope) {
  const auto body = [] {
    {
      const IgnoreBrokenPipes ignore;
    }
    return error_of_a_write_that_nobody_reads();
  };
  EXPECT_EQ(exit_code_of_child(body), 128 + SIGPIPE);
}

}  // namespace
}  // namespace derail
