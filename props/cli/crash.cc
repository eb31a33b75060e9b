#include <cerrno>

#include "model/os/interrupts.h"
#include "props/cli/command.h"
#include "props/cli/commands.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/summary.h"
#include "sim/record/record.h"

namespace derail::cli {
namespace {

namespace crash = props::crash;

struct Flags {
  crash::Options options;
  std::string check = "builtin";
  std::string model = "power";
  std::string inject;
  std::optional<std::int64_t> at;
  std::optional<std::chrono::milliseconds> time;
  std::optional<std::chrono::milliseconds> timeout;
  std::string html;
  std::string junit;
};

crash::Options options_of(const Flags& flags) {
  crash::Options options = flags.options;
  if (flags.check.find_first_not_of(" \t\n") == std::string::npos) {
    throw UsageError("--check is empty. Give a command, or leave it out for the built-in check.");
  }
  if (flags.check != "builtin") options.check.text = flags.check;
  if (options.check.persistent && options.check.text.empty()) {
    throw UsageError("--persistent needs a --check command");
  }
  if (flags.at && flags.inject.empty()) throw UsageError("--at needs --inject");
  options.model = flags.model == "kill" ? crash::CrashModel::kill : crash::CrashModel::power;
  options.time = flags.time.value_or(options.time);
  options.check.timeout = flags.timeout.value_or(options.check.timeout);
  if (!flags.inject.empty()) {
    options.injection = {flags.inject == "ENOSPC" ? ENOSPC : EIO, flags.at};
  }
  if (!flags.html.empty()) crash::require_outside(options.directory, flags.html, "--html");
  if (!flags.junit.empty()) crash::require_outside(options.directory, flags.junit, "--junit");
  return options;
}

Result run_crash(const Flags& flags) {
  const crash::Options options = options_of(flags);
  catch_interrupts();
  const crash::Findings findings = crash::test_program(options);
  const std::vector<props::ReportCase> cases = crash::report_cases(options, findings);
  if (!flags.html.empty()) {
    props::write_output(flags.html, props::html_report("derail crash", cases));
  }
  if (!flags.junit.empty()) {
    props::write_output(flags.junit, props::junit_report("derail crash", cases));
  }
  Result result{findings.list.empty() ? Status::held : Status::found,
                crash::summary_text(options, findings), crash::summary_json(options, findings)};
  result.json["interrupted"] = interrupted();
  if (interrupted()) result.text += "Interrupted.\n";
  // A search that did not do what was asked must not turn a CI green.
  const bool cut_short = interrupted() || findings.states_tried == 0;
  if (cut_short && findings.list.empty()) result.status = Status::could_not_run;
  return result;
}

}  // namespace

void add_crash_command(Command& derail) {
  const auto flags = std::make_shared<Flags>();
  Command command = derail.add_command(
      "crash", "Crash-test the checkpoints of an unmodified program",
      {"derail crash --dir out --check 'python resume.py {}' -- python train.py",
       "derail crash --dir out --model kill -- python train.py",
       "derail crash --dir out --inject ENOSPC --check './verify {}' -- python train.py {}"});
  command.required_text("--dir", flags->options.directory,
                        "The directory that the program saves in");
  command.text("--check", flags->check,
               "A shell command that fails on a bad state, with {} for its directory. Without it, "
               "the layouts of `derail ckpt` are checked");
  command.flag("--persistent", flags->options.check.persistent,
               "Start the check once: it reads a path a line, and answers `ok` or `fail REASON`");
  command.choice("--model", flags->model, {"kill", "power"},
                 "Process death only, or power loss as well");
  command.duration("--time", flags->time, "How long to try states for (default 60s)");
  command.duration("--timeout", flags->timeout, "A check that takes longer fails (default 60s)");
  command.choice("--inject", flags->inject, {"ENOSPC", "EIO"},
                 "Instead of crashes, fail each call in turn, in a run of its own. {} in the "
                 "program's arguments is then a fresh copy of --dir");
  command.integer("--at", flags->at, 1, sim::kMaxRecordedSteps, "Fail only this call");
  command.text("--out", flags->options.out, "Where failing directories are kept");
  command.text("--html", flags->html, "Write a report as one HTML page");
  command.text("--junit", flags->junit, "Write a report as JUnit XML");
  command.required_texts("program", flags->options.program,
                         "The program and its arguments, after --");
  command.on_run([flags] { return run_crash(*flags); });
}

}  // namespace derail::cli
