#include "props/tools/crash/checker.h"

#include <fmt/format.h>
#include <unistd.h>

#include "model/env/error.h"
#include "model/os/interrupts.h"
#include "model/os/subprocess.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "sim/process/isolation.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kKeptOutputBytes = 4096;

std::string tail(std::string_view text) {
  return std::string(text.substr(text.size() - std::min(text.size(), kKeptOutputBytes)));
}

Verdict failure(std::string what, std::string_view output) {
  if (const std::string line = last_line(output); !line.empty()) what += ": " + line;
  return {std::move(what), tail(output)};
}

/// `command` with `path` for each {}, as the shell reads it back, also straight after a quote.
std::string with_path(const std::string& command, const std::string& path) {
  std::string in_double_quotes;
  for (const char each : path) {
    if (std::string_view("\"$`\\").find(each) != std::string_view::npos) in_double_quotes += '\\';
    in_double_quotes += each;
  }
  std::string result;
  std::size_t done = 0;
  for (std::size_t at = 0; (at = command.find("{}", done)) != std::string::npos; done = at + 2) {
    const char before = at > 0 ? command[at - 1] : ' ';
    result += command.substr(done, at - done);
    result += before == '"'    ? in_double_quotes
              : before == '\'' ? replaced(path, "'", "'\\''")
                               : shell_quoted(path);
  }
  return result + command.substr(done);
}

class CommandChecker : public Checker {
 public:
  CommandChecker(CheckCommand command, const std::string& workspace)
      : command_(std::move(command)),
        printed_file_(workspace + "/output.txt"),
        no_announcement_file_(workspace + "/no-announcement"),
        isolation_(sim::isolation_in(workspace, command_.allows_network)) {}

  std::optional<Verdict> check(const std::string& directory, std::string_view printed) override {
    // Afresh each time, since a check may have changed it.
    ::unlink(printed_file_.c_str());
    write_output(printed_file_, printed);
    const Deadline deadline = deadline_in(command_.timeout);
    Verdict verdict = command_.persistent ? ask(directory, deadline) : run(directory, deadline);
    if (interrupted()) return std::nullopt;
    sim::require_supervised(verdict.output);
    verdict.found_no_announcement = ::unlink(no_announcement_file_.c_str()) == 0;
    return verdict;
  }

  std::string command_for(const std::string& directory,
                          const std::string& printed_file) const override {
    const std::string path = shell_quoted(directory);
    const std::string setting = "DERAIL_OUTPUT=" + shell_quoted(printed_file);
    if (command_.persistent) {
      return fmt::format("echo {} | {} sh -c {}", path, setting, shell_quoted(command_.text));
    }
    return fmt::format("{} sh -c {}", setting, shell_quoted(with_path(command_.text, directory)));
  }

 private:
  SubprocessOptions shell(std::string text) const {
    return {
        .arguments = {"/bin/sh", "-c", std::move(text)},
        .environment = {"DERAIL_OUTPUT=" + printed_file_,
                        "DERAIL_NO_ANNOUNCEMENT=" + no_announcement_file_, "PYTHONUNBUFFERED=1"},
        .merge_output = !command_.persistent,
        .supervisor = [this](const Executable& program) {
          return sim::supervise(program, "the check", isolation_);
        }};
  }

  std::string overdue() const {
    return fmt::format("timed out after {:g} s", command_.timeout.count() / 1000.0);
  }

  Verdict run(const std::string& directory, Deadline deadline) const {
    Subprocess child(shell(with_path(command_.text, directory)));
    child.close_input();
    const std::optional<int> status = child.wait(deadline);
    if (status == 0) return {};
    return failure(status ? fmt::format("exit status {}", *status) : overdue(), child.output());
  }

  Verdict ask(const std::string& directory, Deadline deadline) {
    if (directory.find('\n') != std::string::npos) {
      throw UsageError("a persistent check reads a path a line, but TMPDIR has a newline in it");
    }
    if (!server_) server_.emplace(shell(command_.text));
    server_->clear_output();
    server_->write(directory + '\n', deadline);
    // Libraries print to stdout too, so any other line is only output.
    std::string chatter;
    while (const auto line = server_->read_line(deadline)) {
      if (*line == "ok") return {};
      if (*line == "fail" || line->starts_with("fail ") || line->starts_with("fail:")) {
        const std::size_t start = std::min(line->find_first_not_of(": ", 4), line->size());
        const std::string reason = last_line(line->substr(start));
        return {reason.empty() ? "fail" : reason, tail(chatter + server_->output())};
      }
      chatter = tail(chatter + *line + '\n');
      if (std::chrono::steady_clock::now() > deadline) break;
    }
    const std::optional<int> status = server_->wait(deadline);
    const std::string output = chatter + server_->output();
    server_.reset();
    return failure(
        status ? fmt::format("ended with status {} before it said ok or fail", *status) : overdue(),
        output);
  }

  CheckCommand command_;
  std::string printed_file_;
  /// Made by the Python package's require_announced, if its pattern matches nothing.
  std::string no_announcement_file_;
  sim::Isolation isolation_;
  std::optional<Subprocess> server_;
};

}  // namespace

std::unique_ptr<Checker> make_command_checker(CheckCommand command, const std::string& workspace) {
  return std::make_unique<CommandChecker>(std::move(command), workspace);
}

std::string last_line(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  return shortened(text.substr(text.find_last_of("\r\n") + 1), 300);
}

}  // namespace derail::props::crash
