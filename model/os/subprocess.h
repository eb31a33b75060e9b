#pragma once

#include <sys/types.h>

#include <chrono>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/os/descriptor.h"
#include "model/os/exec.h"

namespace derail {

using Deadline = std::chrono::steady_clock::time_point;
inline constexpr Deadline kNoDeadline = Deadline::max();
inline Deadline deadline_in(std::chrono::milliseconds wait) {
  return std::chrono::steady_clock::now() + wait;
}

struct SubprocessOptions {
  /// The first is looked up in PATH.
  std::vector<std::string> arguments;
  /// Each is "NAME=value", and adds to or replaces this process's own.
  std::vector<std::string> environment;
  /// Empty for this process's own.
  std::string directory;
  /// Sends stdout to output() as well, for a child whose lines nobody reads.
  bool merge_output = false;
  /// If set, the child is a copy of this process that calls this, which is to start the program,
  /// and exits with the result.
  std::function<int(const Executable&)> supervisor;
};

/// A child in a process group of its own, with pipes for stdin, stdout and stderr. The group is
/// killed on destruction, and the child dies with the thread that started it.
///
/// Every wait drains the child's pipes, and gives up at its deadline or once interrupted() is true.
/// One thread at a time may use an object.
class Subprocess {
 public:
  static constexpr std::size_t kMaxOutputBytes = 64 << 10;
  static constexpr std::size_t kMaxUnreadBytes = 64 << 20;

  /// Throws Error if the program cannot be started.
  explicit Subprocess(const SubprocessOptions& options);
  Subprocess(const Subprocess&) = delete;
  ~Subprocess();

  pid_t pid() const { return pid_; }

  /// False if the child has closed its stdin or ended, or the wait was given up.
  bool write(std::string_view bytes, Deadline deadline = kNoDeadline);
  void close_input() { input_ = Descriptor(); }

  /// The next line of stdout, without its LF or CRLF. Nothing at the end of stdout, or if the wait
  /// was given up: wait() tells which. Throws Error once kMaxUnreadBytes are waiting.
  std::optional<std::string> read_line(Deadline deadline = kNoDeadline);

  /// The exit status, or 128 plus the signal that ended it. Nothing if the wait was given up.
  std::optional<int> wait(Deadline deadline = kNoDeadline);

  /// Kills the whole group, and reaps the child.
  void kill();

  /// The last kMaxOutputBytes of stderr that the waits so far have drained.
  const std::string& output() const { return output_; }
  void clear_output() { output_.clear(); }

 private:
  /// Waits briefly for the child to do something. False once the wait should be given up.
  bool pump(Deadline deadline, bool writing);
  void drain();
  void note_exit();

  pid_t pid_ = -1;
  Descriptor input_;
  Descriptor lines_;
  Descriptor errors_;
  /// Readable once the child has ended; absent before Linux 5.3.
  Descriptor ended_;
  std::string unread_;
  std::string output_;
  std::optional<int> status_;
  bool reaped_ = false;
};

}  // namespace derail
