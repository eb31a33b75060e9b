#include "props/tools/crash/finding.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/story.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kShownSteps = 100;
constexpr std::size_t kShownPaths = 200;

std::vector<sim::ListedPath> listing(const sim::Tree& tree) {
  std::vector<sim::ListedPath> paths;
  tree.walk([&](const std::string& path, sim::InodeId id) {
    if (paths.size() == kShownPaths) return;
    const sim::Inode& inode = tree.inode(id);
    if (inode.kind == EntryKind::directory) return paths.push_back({path + '/'});
    paths.push_back({path, inode.kind == EntryKind::symlink
                               ? "link to " + inode.target
                               : counted(inode.contents.size(), "byte")});
  });
  std::ranges::sort(paths, {}, &sim::ListedPath::path);
  return paths;
}

std::vector<sim::Event> events_of(Trials& trials, const State& state, const Finding& finding) {
  const sim::RecordedRun& run = trials.run();
  const std::size_t first = state.point - std::min(state.point, kShownSteps);
  sim::PosixModel model = sim::play(run, first);
  std::vector<sim::Event> events;
  Duration time{};
  const auto add = [&](std::string lane, sim::EventKind kind, std::string text,
                       const sim::Tree& visible, const sim::Tree& durable) {
    events.push_back({time, std::move(lane), kind, std::move(text), 0,
                      std::make_shared<sim::StorageSnapshot>(
                          sim::StorageSnapshot{listing(visible), listing(durable)})});
  };
  for (std::size_t index = first; index < state.point; ++index) {
    const sim::Step& step = run.steps[index];
    sim::play(model, step, index);
    time = std::chrono::duration_cast<Duration>(
        std::chrono::nanoseconds(step.time_ns - run.steps[0].time_ns));
    add(fmt::format("process {}", step.process), sim::EventKind::call,
        fmt::format("{}: {}", step.call, describe(run, step)), model.visible(), model.durable());
  }
  const sim::Tree left = tree_of(model, state);
  const sim::Tree& durable = state.model == CrashModel::power ? left : model.durable();
  add({}, sim::EventKind::fault, finding.fault, left, durable);
  add({}, sim::EventKind::violation, finding.verdict.failure, left, durable);
  return events;
}

/// The last lines of some output, indented, with a newline before each.
std::string quoted_tail(std::string_view output) {
  output = output.substr(0, output.find_last_not_of('\n') + 1);
  std::string text;
  for (int line = 0; line < 12 && !output.empty(); ++line) {
    const std::size_t start = output.rfind('\n') + 1;
    text.insert(0, "\n  | " + last_line(output.substr(start)));
    output = output.substr(0, start > 0 ? start - 1 : 0);
  }
  return text;
}

}  // namespace

void keep_evidence(Trials& trials, const State& state, const std::string& out, Finding& finding) {
  if (const Verdict* verdict = trials.verdict(state); verdict && !finding.verdict.failed()) {
    finding.verdict = *verdict;
  }
  const sim::Tree tree = trials.tree(state);
  const std::string printed = trials.run().output.substr(0, state.output_bytes);
  const std::uint64_t hash = hash_bytes(finding.headline + printed, trials.fingerprints().of(tree));
  const std::string home =
      join_path(out, fmt::format("{}-{}", finding.cause, to_hex(hash).substr(0, 8)));
  // If that name is taken, it is by this same state, which a check may since have changed.
  remove_tree(home);
  write_output(home + "/output.txt", printed);
  finding.directory = home + "/state";
  trials.builder().copy_to(finding.directory, tree, state.point);
  finding.command = trials.checker().command_for(finding.directory, home + "/output.txt");
  finding.events = events_of(trials, state, finding);
}

void require_success(const sim::RecordedRun& run, const std::string& program) {
  if (run.stopped) throw Error(fmt::format("interrupted while {} ran", program));
  if (run.status == 0) return;
  std::string notes;
  for (const std::string& note : run.notes) notes += '\n' + note;
  throw UsageError(
      fmt::format("{} ended with status {}, and only a run that succeeds is tested.{}{}", program,
                  run.status, quoted_tail(run.output), notes));
}

void require_sound_check(Trials& trials) {
  const Verdict* verdict = trials.verdict(killed_at(trials.run(), trials.run().steps.size()));
  if (verdict == nullptr) throw Error("interrupted before any state was checked");
  if (!verdict->failed()) return;
  throw UsageError(fmt::format(
      "the check fails on the final, uncrashed state, so it can say nothing about crashes: {}{}",
      verdict->failure, quoted_tail(verdict->output)));
}

}  // namespace derail::props::crash
