#include "sim/process/isolation.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <grp.h>
#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <filesystem>
#include <random>

#include "model/env/error.h"
#include "model/text/words.h"
#include "sim/process/private_copy.h"
#include "tests/support/scratch.h"

namespace derail::sim {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr uid_t kNobody = 65534;

/// A tree of the user's, with all that could lead a call astray.
constexpr const char* kPlant = R"(
mkdir -p top/a/b/c top/b top/locked away/a; cd top
for f in c a/a a/b/a a/b/c/b b/a locked/a locked/b ../away/b ../away/a/c; do echo "mine: $f" > $f; done
ln c b/b; ln ../away/b a/c; ln -s "$ROOT/away" b/c; ln -s "$PWD/a/b" d; ln -s none a/d; ln -s a b/d
chmod 444 locked/b; chmod 555 locked; mkdir many; cd many; seq -f 'a-long-name-to-fill-a-buffer-%g' 700 | xargs touch
)";
/// All that a program can see of it.
constexpr const char* kShow =
    R"(find "$ROOT" ! -name 'a-long*[0-9]' -printf '%P %y %m %l\n' | sort; ls "$ROOT/top/many" | cksum
find "$ROOT" -type f ! -name 'a-long*[0-9]' | sort | xargs -d '\n' -r grep -H '')";
/// Also what a program should not even seem to have changed.
constexpr const char* kSnapshot =
    R"(show() { find . "$@" -printf '%p %y %m %l %i %n %s %T@ %C@\n'; }
show ! -name 'a-long*' | sort; show | sort | cksum; find . -type f | sort | xargs cat)";

std::string random_script(unsigned seed) {
  std::mt19937 random(seed);
  const auto one_of = [&](std::vector<std::string> words) {
    return words[random() % words.size()];
  };
  const auto any_path = [&] {
    std::string path = one_of({"", "", "", "\"$ROOT\"/top/", "\"$ROOT\"/away/",
                               "\"$ROOT\"/top/d/../", "\"$ROOT\"/top/locked/", "/proc/self/cwd/"});
    for (auto parts = random() % 3; parts > 0; --parts) path += one_of({"a/", "b/", "c/", "d/"});
    return path + one_of({"a", "b", "c", "d", "a", "b", "c", "a/"});
  };
  std::string script = "exec 2>/dev/null; cd top\n";
  for (int step = 0; step < 60; ++step) {
    const std::string command =
        one_of({"echo N > A",
                "echo N >> A",
                "echo N 1<> A",
                "mv -T A B",
                "mv -T A B",
                "mv -nT A B",
                "ln -T A B",
                "ln -sT b A",
                "ln -sfT \"$ROOT\"/away A",
                "rm A",
                "rm -rf A",
                "rmdir A",
                "mkdir A",
                "mkdir -p A",
                "truncate -s 3 A",
                "chmod 750 A",
                "touch A",
                "cp -rT A B",
                "cat A",
                "ls A",
                "cd -P A && /bin/pwd",
                "cd \"$ROOT\"/top",
                "readlink -f A",
                "sed -i s/e/N/ A",
                "{ chmod 700 /proc/self/fd/3; echo N > /proc/self/fd/3; } 3< A",
                "printf '#!/bin/sh\\necho N\\n' > A && chmod 755 A && \"$(readlink -f A)\"",
                "touch \"$ROOT\"/top/many/N; rm \"$ROOT\"/top/many/*N"});
    std::string line = replaced(command, "N", std::to_string(step));
    line = replaced(replaced(line, " A", " " + any_path()), " B", " " + any_path());
    // The script must stay within the tree, since it also runs for real.
    script += R"(case $(/bin/pwd) in "$ROOT"/*/*|"$ROOT"/top) ;; *) cd "$ROOT"/top;; esac; )";
    script += fmt::format("{}; echo \"{}: $?\"\n", line, step);
  }
  return script + kShow;
}

class Isolated : public ::testing::Test {
 protected:
  Isolated() {
    for (const char* folder : {"user", "scratch"}) std::filesystem::create_directory(top_ / folder);
    // An ordinary user, for whom permissions count.
    for (const std::string& path : {top_.path(), top_ / "user", top_ / "scratch"}) {
      EXPECT_TRUE(::geteuid() != 0 || ::chown(path.c_str(), kNobody, kNobody) == 0);
    }
  }

  SubprocessOptions options_for(const std::string& script, bool isolates,
                                const char* shell = "sh") {
    const auto start = [=, this](const Executable& program) {
      if (::geteuid() == 0) {
        if (::setgroups(0, nullptr) != 0 || ::setgid(kNobody) != 0 || ::setuid(kNobody) != 0)
          return 99;
        ::prctl(PR_SET_DUMPABLE, 1);
      }
      if (!isolates) return program.exec();
      Isolation isolation = isolation_in(top_ / "scratch", allows_network_);
      // With no second line, so that the first is tested.
      if (!is_fenced_) isolation.writable = {"/"};
      return supervise(program, "the test", isolation);
    };
    return {{shell, "-c", script},
            {"ROOT=" + top_ / "user", "LC_ALL=C", "PATH=/usr/bin:/bin"},
            top_ / "user",
            true,
            start};
  }
  std::string run(const std::string& script, bool isolates, const char* shell = "sh") {
    Subprocess child(options_for(script, isolates, shell));
    child.close_input();
    child.wait();
    EXPECT_LT(child.output().size(), Subprocess::kMaxOutputBytes) << "its start is lost";
    return child.output();
  }
  void start_afresh() {
    run(fmt::format("chmod -R u+rwx . ../scratch; rm -rf ./* ../scratch/*; {}", kPlant), false);
  }

  testing::Scratch top_;
  bool allows_network_ = false;
  bool is_fenced_ = false;
};

class AnyProgram : public Isolated, public ::testing::WithParamInterface<unsigned> {};

TEST_P(AnyProgram, SeesWhatItWouldWithoutDerailAndChangesNothing) {
  const std::string script = random_script(GetParam());
  start_afresh();
  const std::string before = run(kSnapshot, false);
  const std::string isolated = run(script, true);
  EXPECT_EQ(run(kSnapshot, false), before);
  EXPECT_EQ(isolated, run(script, false)) << script;
  EXPECT_NE(run(kSnapshot, false), before);
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnyProgram, ::testing::Range(0U, 12U));

TEST_F(Isolated, ALaterProgramSeesWhatAnEarlierOneLeft) {
  start_afresh();
  run("cd top; rm -r many a/a; mv b e; echo new > c", true);
  EXPECT_EQ(run("cd top; ls . a; cat e/b", true), ".:\na\nc\nd\ne\nlocked\n\na:\nb\nc\nd\nnew\n");
}

TEST_F(Isolated, AFolderKeepsItsOrderWhenAFileIsAdded) {
  start_afresh();
  EXPECT_EQ(run("cd top/many; touch new; ls -U | grep -v new", true), run("ls -U top/many", false));
}

TEST_F(Isolated, AProgramStaysInAFolderThatItMoves) {
  start_afresh();
  EXPECT_EQ(run("cd top/a/b; mv ../../a ../../e; echo new > f; cat \"$ROOT\"/top/e/b/f a", true),
            "new\nmine: a/b/a\n");
}

TEST_F(Isolated, AFileThatIsTooLargeToCopyIsRefusedByName) {
  run(fmt::format("truncate -s {} big", kMaxCopiedBytes + 1), false);
  EXPECT_EQ(run("echo small > big; rm big; ls", true), "");
  run("rm -rf ../scratch/*", false);
  EXPECT_THAT([&] { require_supervised(run("echo more >> big", true)); },
              ::testing::ThrowsMessage<Error>(HasSubstr("user/big, so derail must copy it")));
  EXPECT_EQ(std::filesystem::file_size(top_ / "user/big"), kMaxCopiedBytes + 1);
}

TEST_F(Isolated, TheFenceLetsThePrivateCopyWork) {
  is_fenced_ = true;
  start_afresh();
  EXPECT_EQ(run("cd top; mv a/a b/e; echo new >> b/e; echo > /dev/null; cat b/e", true),
            "mine: a/a\nnew\n");
}

TEST_F(Isolated, AServerOfAnothersIsReachedOnlyIfThatIsAllowed) {
  const Descriptor server(::socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  ASSERT_EQ(::bind(server.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(::listen(server.get(), 4), 0);
  ::getsockname(server.get(), reinterpret_cast<sockaddr*>(&address), &size);
  const int port = ntohs(address.sin_port);
  const std::string script = fmt::format("echo toy > /dev/tcp/127.0.0.1/{}", port);
  const auto is_reached = [&] {
    return Descriptor(::accept(server.get(), nullptr, nullptr)).get() >= 0;
  };

  EXPECT_THAT(run(script, true, "bash"),
              HasSubstr(fmt::format("refused a connection to 127.0.0.1:{}", port)));
  EXPECT_FALSE(is_reached());
  allows_network_ = true;
  EXPECT_THAT(run(script, true, "bash"), Not(HasSubstr("refused")));
  EXPECT_TRUE(is_reached());
}

}  // namespace
}  // namespace derail::sim
