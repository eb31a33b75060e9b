#include "model/os/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <vector>

#include "model/env/error.h"

namespace derail {
namespace {

void die_with(pid_t parent) {
  // The parent may have died before the request was made.
  if (::prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || ::getppid() != parent) ::_exit(127);
}

/// An exception must not unwind into the parent's frames, of which the child has a copy.
[[noreturn]] void exit_with(const std::function<int()>& body) noexcept { ::_exit(body()); }

struct Launch {
  const Executable& program;
  const std::string& directory;
  std::array<int, 3> standard;
  pid_t parent = ::getpid();
  /// Set by the child, which shares this memory until it has started the program.
  volatile int error = 0;
};

/// False, with errno set, if the directory cannot be entered.
bool set_apart(const std::string& directory, const std::array<int, 3>& standard) {
  ::setpgid(0, 0);
  // This process's handlers must not run on the memory that it shares.
  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) ::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  for (int number = 0; number < 3; ++number) ::dup2(standard[number], number);
  return directory.empty() || ::chdir(directory.c_str()) == 0;
}

[[noreturn]] void become(Launch& launch) {
  die_with(launch.parent);
  launch.error = set_apart(launch.directory, launch.standard) ? launch.program.exec() : errno;
  ::_exit(127);
}

/// vfork, because copying the page tables of a process that holds LibTorch takes milliseconds.
[[gnu::noinline]] pid_t start(Launch& launch) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t pid = ::vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid == 0) become(launch);
  if (pid < 0) launch.error = errno;
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return pid;
}

}  // namespace

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw Error(fmt::format("cannot make a pipe: {}", error_text(errno)));
  }
  read = Descriptor(ends[0]);
  write = Descriptor(ends[1]);
}

pid_t fork_child(const std::string& name, const std::function<int()>& body) {
  // Or the child would write what is buffered a second time.
  std::fflush(nullptr);
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) throw Error(fmt::format("cannot start {}: {}", name, error_text(errno)));
  if (pid > 0) return pid;
  die_with(parent);
  exit_with(body);
}

pid_t spawn_child(const std::string& name, const Executable& program, const std::string& directory,
                  const std::array<int, 3>& standard) {
  Launch launch{program, directory, standard};
  const pid_t pid = start(launch);
  if (launch.error == 0) return pid;
  if (pid > 0) reap_child(pid);
  throw Error(fmt::format("cannot run {}: {}", name, error_text(launch.error)));
}

pid_t fork_apart(const std::string& name, const std::function<int()>& body,
                 const std::string& directory, const std::array<int, 3>& standard) {
  const pid_t pid = fork_child(name, [&] {
    if (!set_apart(directory, standard)) return 127;
    std::vector<int> inherited;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      inherited.push_back(std::stoi(entry.path().filename()));
    }
    for (const int number : inherited) {
      if (number > STDERR_FILENO) ::close(number);
    }
    return body();
  });
  // Here too, so that the group can be killed at once.
  ::setpgid(pid, pid);
  return pid;
}

int reap_child(pid_t pid) {
  int status = 0;
  while (::waitpid(pid, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

int exit_code_of(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

}  // namespace derail
