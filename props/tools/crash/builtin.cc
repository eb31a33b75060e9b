#include "props/tools/crash/builtin.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/backends/storage_for.h"
#include "model/checkpoint/foreign/layouts.h"
#include "model/checkpoint/foreign/verify.h"
#include "model/os/interrupts.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/state_builder.h"

namespace derail::props::crash {
namespace {

using sim::StepKind;

Resumable look_into(const std::string& directory) {
  try {
    return check_resumable(standalone_env(directory), directory);
  } catch (const Error& error) {
    return {std::nullopt, error.what()};
  }
}

/// The step of the checkpoint that `path` is, or lies in.
std::optional<Step> checkpoint_of(std::string_view path) {
  const auto match = match_name(path.substr(0, path.find('/')));
  return match && !match->temporary ? match->step : std::nullopt;
}

/// The points at which a checkpoint may be finished: any whole one, or only the one given.
std::map<std::size_t, std::optional<Step>> points_to_look_at(const sim::RecordedRun& run) {
  std::set<sim::InodeId> checkpoints;
  for (const sim::Step& step : run.steps) {
    if (step.to.directory == sim::kRootInode && checkpoint_of(step.to.name)) {
      checkpoints.insert(step.inode);
    }
  }
  std::map<std::size_t, std::optional<Step>> points{{0, {}}, {run.steps.size(), {}}};
  std::optional<Step> being_deleted;
  for (std::size_t index = 0; index < run.steps.size(); ++index) {
    const sim::Step& step = run.steps[index];
    if (step.kind == StepKind::link && checkpoints.contains(step.inode)) points[index].reset();
    const bool removes = step.kind == StepKind::unlink ||
                         (step.kind == StepKind::rename && step.from.directory == sim::kRootInode);
    const std::optional<Step> target = removes ? checkpoint_of(step.path) : std::nullopt;
    if (target && target != being_deleted) points.emplace(index, target);
    being_deleted = target;
  }
  return points;
}

class BuiltinChecker : public Checker {
 public:
  explicit BuiltinChecker(std::vector<Step> finished) : finished_(std::move(finished)) {}

  std::optional<Verdict> check(const std::string& directory, std::string_view printed) override {
    const Resumable found = look_into(directory);
    if (!found.problem.empty()) return Verdict{last_line(found.problem)};
    const auto count = std::ranges::count(printed, '\n');
    if (count == 0) return Verdict{};
    // After a resume from an older step, a later checkpoint may have a lower number.
    const auto owed = finished_.begin() + count - 1;
    if (found.step >= *owed || std::find(owed, finished_.end(), found.step) != finished_.end()) {
      return Verdict{};
    }
    const std::string instead =
        found.step ? fmt::format("get step {}", *found.step) : "start afresh";
    return Verdict{fmt::format("step {} had been saved, but a resume would {}", *owed, instead)};
  }

  std::string command_for(const std::string& directory, const std::string&) const override {
    return "derail ckpt verify " + shell_quoted(directory);
  }

 private:
  std::vector<Step> finished_;
};

}  // namespace

std::unique_ptr<Checker> make_builtin_checker(sim::RecordedRun& run, const std::string& workspace) {
  const auto points = points_to_look_at(run);
  StateBuilder builder(run, workspace);
  sim::PosixModel model(run.start);
  std::vector<Step> finished;
  run.output.clear();
  for (std::size_t point = 0; point <= run.steps.size(); ++point) {
    if (const auto wanted = points.find(point); wanted != points.end() && !interrupted()) {
      const Resumable found = look_into(builder.build(model.visible(), point));
      const bool counts =
          found.step && found.problem.empty() && (!wanted->second || wanted->second == found.step);
      if (counts && (finished.empty() || finished.back() != *found.step)) {
        finished.push_back(*found.step);
        run.output += fmt::format("step {}\n", *found.step);
      }
    }
    if (point == run.steps.size()) break;
    run.steps[point].output_bytes = run.output.size();
    sim::play(model, run.steps[point], point);
  }
  return std::make_unique<BuiltinChecker>(std::move(finished));
}

std::unique_ptr<Checker> checker_for(const CheckCommand& command, sim::RecordedRun& run,
                                     const std::string& workspace) {
  if (!command.text.empty()) return make_command_checker(command, workspace);
  std::unique_ptr<Checker> checker = make_builtin_checker(run, workspace);
  if (run.output.empty() && !interrupted() && look_into(run.directory).problem.empty()) {
    throw UsageError(
        "the program left no checkpoint in a layout that `derail ckpt` knows, directly in --dir. "
        "Give a check of your own, as --check 'python resume.py {}'.");
  }
  return checker;
}

std::string_view announcing_verb(const CheckCommand& command) {
  return command.text.empty() ? "has finished saving" : "prints";
}

}  // namespace derail::props::crash
