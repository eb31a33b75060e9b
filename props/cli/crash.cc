#include <fmt/format.h>

#include "model/os/interrupts.h"
#include "props/cli/command.h"
#include "props/cli/commands.h"
#include "props/cli/shared_flags.h"
#include "props/cli/verdict.h"
#include "props/tools/crash/report.h"
#include "sim/process/journal/record.h"

namespace derail::cli {
namespace {

namespace crash = props::crash;

struct CrashFlags {
  crash::Options options;
  std::string check = "builtin";
  std::string model = "power";
  std::string inject;
  std::optional<std::int64_t> at;
  std::optional<std::chrono::milliseconds> time;
  std::optional<std::chrono::milliseconds> timeout;
  std::optional<std::chrono::milliseconds> program_timeout;
  BaselineFlags baselines;
  ReportFlags reports{.opens_on_overview = true};
};

/// What is tested is a program or a recording, and never both.
void require_one_subject(const CrashFlags& flags) {
  const crash::Options& options = flags.options;
  if (options.recording.empty()) {
    if (options.directory.empty()) {
      throw UsageError("--dir is required: the directory that the program saves in");
    }
    if (options.program.empty()) throw UsageError("a program is required, after --");
    if (!flags.inject.empty() && !options.write_recording.empty()) {
      throw UsageError("--inject runs the program many times, so it takes no --write-recording");
    }
    return;
  }
  const std::pair<bool, std::string_view> needless[] = {
      {!options.program.empty(), "program"},
      {!options.directory.empty(), "--dir"},
      {!flags.inject.empty(), "--inject"},
      {flags.program_timeout.has_value(), "--program-timeout"},
      {!options.write_recording.empty(), "--write-recording"}};
  for (const auto& [given, name] : needless) {
    if (given) throw UsageError(fmt::format("--recording runs nothing, so it takes no {}", name));
  }
}

crash::Options options_of(const CrashFlags& flags) {
  require_one_subject(flags);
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
  options.program_timeout = flags.program_timeout.value_or(options.program_timeout);
  for (const crash::NamedError& each : crash::kInjectedErrors) {
    if (each.name == flags.inject) options.injection = {each.error, flags.at};
  }
  return options;
}

void require_outputs_outside(const CrashFlags& flags) {
  if (flags.options.directory.empty()) return;
  const std::pair<const std::string&, std::string_view> outputs[] = {
      {flags.reports.html, "--html"},
      {flags.reports.junit, "--junit"},
      {flags.baselines.write_to, "--write-baseline"}};
  for (const auto& [path, name] : outputs) {
    if (!path.empty()) crash::require_outside(flags.options.directory, path, name);
  }
}

Result run_crash(const CrashFlags& flags) {
  const crash::Options options = options_of(flags);
  // Before the program runs, so that a mistake in it costs no run.
  const props::Baseline baseline = flags.baselines.open(crash::baseline_format());
  catch_interrupts();
  const props::Report report = crash::report_of(options, crash::test_program(options), baseline);
  flags.reports.write(report);
  return result_of(report);
}

}  // namespace

void add_crash_command(Command& derail) {
  const auto flags = std::make_shared<CrashFlags>();
  Command command = derail.add_command(
      "crash", "Test whether any program's files survive a kill or a power loss",
      {"derail crash --dir out --check 'python resume.py {}' -- python train.py",
       "derail crash --dir out --model kill --write-recording run.rec -- python train.py",
       "derail crash --recording run.rec --check 'python resume.py {}' --baseline known.json",
       "derail crash --dir out --inject ENOSPC --check './verify {}' -- python train.py {}"});
  command.text("--dir", flags->options.directory, "The directory that the program saves in");
  command.text(
      "--check", flags->check,
      "A shell command that fails if the files that a crash left are unusable. {} stands for their "
      "directory. By default derail verifies the checkpoints that `derail ckpt` knows");
  command.flag("--persistent", flags->options.check.persistent,
               "Start the check only once. It then reads one path per line, and answers each with "
               "`ok` or `fail REASON`");
  command.flag("--allow-network", flags->options.check.allows_network,
               "Let the check, and the program under --inject, use the network");
  command.choice(
      "--model", flags->model, {"kill", "power"},
      "Which crashes to try: only kills, or also power losses, which drop what was not fsynced");
  command.duration("--time", flags->time, "Try crashes for this long (default 60s)");
  command.duration("--timeout", flags->timeout, "A check that takes longer fails (default 60s)");
  command.duration("--program-timeout", flags->program_timeout,
                   "A program that takes longer has hung (default 10m)");
  std::vector<std::string> errors;
  errors.reserve(crash::kInjectedErrors.size());
  for (const crash::NamedError& each : crash::kInjectedErrors) errors.emplace_back(each.name);
  command.choice("--inject", flags->inject, errors,
                 "Instead of crashes, fail each call in turn, in a run of its own. {} in the "
                 "program's arguments is then a fresh copy of --dir");
  command.integer("--at", flags->at, 1, sim::kMaxRecordedSteps,
                  "With --inject, fail only the call with this number");
  command.text("--write-recording", flags->options.write_recording,
               "Save the program's file operations in this file, for --recording");
  command.text("--recording", flags->options.recording,
               "Test the file operations that --write-recording saved, and do not run the program");
  flags->baselines.declare(command);
  command.text("--out", flags->options.out,
               "Where to keep the files of each crash that fails the check");
  flags->reports.declare(command);
  command.texts("program", flags->options.program, "The program and its arguments, after --");
  command.on_run([flags] {
    // First, since even an error is written to the reports.
    require_outputs_outside(*flags);
    return reporting_errors(flags->reports, "crash", [&] { return run_crash(*flags); });
  });
}

}  // namespace derail::cli
