#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace derail::props::crash {

struct Verdict {
  /// One line; empty if the state passed.
  std::string failure;
  /// The end of what the check printed.
  std::string output;
  /// The check held the program to its word, but recognised no announcement in its output.
  bool found_no_announcement = false;

  bool failed() const { return !failure.empty(); }
};

class Checker {
 public:
  virtual ~Checker() = default;
  /// Judges a directory, given what the program had printed. Nothing if Ctrl-C cut it short.
  virtual std::optional<Verdict> check(const std::string& directory, std::string_view printed) = 0;
  /// A shell command that does the same for a kept state.
  virtual std::string command_for(const std::string& directory,
                                  const std::string& printed_file) const = 0;
};

struct CheckCommand {
  /// For /bin/sh.
  std::string text;
  /// Starts it once. It then reads a path a line, and answers each with a line "ok" or "fail ...".
  bool persistent = false;
  /// For each state.
  std::chrono::milliseconds timeout{60'000};
  bool allows_network = false;
};

/// The check is isolated: what it changes outside `workspace` lands in a private copy there.
std::unique_ptr<Checker> make_command_checker(CheckCommand command, const std::string& workspace);

/// The last line of `text` that is not blank, made fit for a message.
std::string last_line(std::string_view text);

}  // namespace derail::props::crash
