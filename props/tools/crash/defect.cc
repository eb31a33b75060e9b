#include "props/tools/crash/defect.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/story.h"
#include "sim/process/journal/step_text.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kShownSteps = 100;
constexpr std::size_t kShownPaths = 200;
constexpr std::size_t kShownOutputBytes = 32 << 10;
/// For the further symptoms of one finding.
constexpr std::size_t kMostExtraStates = 8;
constexpr std::uint64_t kMostExtraBytes = 1 << 30;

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

std::vector<sim::Event> events_of(Trials& trials, const State& state, const Defect& defect) {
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
        fmt::format("{}: {}", step.call, sim::StepText(run).describe(step)), model.visible(),
        model.durable());
  }
  const sim::Tree left = tree_of(model, state);
  const sim::Tree& durable = state.model == CrashModel::power ? left : model.durable();
  add({}, sim::EventKind::fault, defect.fault, left, durable);
  add({}, sim::EventKind::violation, defect.verdict.failure, left, durable);
  return events;
}

/// Returns the path of the state in `home`.
std::string keep_state(Trials& trials, const State& state, const std::string& home) {
  write_output(home + "/output.txt", trials.run().output.substr(0, state.output_bytes));
  trials.builder().copy_to(home + "/state", trials.tree(state), state.point);
  return home + "/state";
}

}  // namespace

std::uint64_t Findings::states_tried() const {
  std::uint64_t count = 0;
  for (const Coverage& each : coverage) count += each.tried;
  return count;
}

std::uint64_t Findings::states_total() const {
  std::uint64_t count = 0;
  for (const Coverage& each : coverage) count += each.total;
  return count;
}

Findings findings_of(const sim::RecordedRun& run) {
  return {.steps = run.steps.size(), .notes = run.notes, .warnings = run.warnings};
}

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

void keep_evidence(Trials& trials, const State& state, const std::string& out, Defect& defect) {
  if (const Verdict* verdict = trials.verdict(state); verdict && !defect.verdict.failed()) {
    defect.verdict = *verdict;
  }
  const sim::Tree tree = trials.tree(state);
  const std::string printed = trials.run().output.substr(0, state.output_bytes);
  const std::uint64_t hash = hash_bytes(defect.headline + printed, trials.fingerprints().of(tree));
  const std::string home =
      join_path(out, fmt::format("{}-{}", defect.cause, to_hex(hash).substr(0, 8)));
  // If that name is taken, it is by this same state, which a check may since have changed.
  remove_tree(home);
  defect.directory = keep_state(trials, state, home);
  defect.symptoms = {{defect.verdict.failure, state, defect.directory}};
  defect.command = trials.checker().command_for(defect.directory, home + "/output.txt");
  // Whole lines, so that no secret is cut into parts that would not be recognised.
  const std::size_t cut = printed.size() <= kShownOutputBytes
                              ? 0
                              : printed.find_first_of("\r\n", printed.size() - kShownOutputBytes);
  defect.printed = printed.substr(std::min(cut, printed.size()));
  defect.events = events_of(trials, state, defect);
}

void add_symptoms(Trials& trials, const Symptoms& seen, Defect& defect) {
  Symptoms all;
  for (const Symptom& each : defect.symptoms) all.add(each.failure, each.state);
  for (const Symptom& each : seen.list()) all.add(each.failure, each.state);
  defect.has_more_symptoms = seen.overflowed() || all.overflowed();
  std::uint64_t bytes = 0;
  for (std::size_t index = defect.symptoms.size(); index < all.list().size(); ++index) {
    Symptom& symptom = defect.symptoms.emplace_back(all.list()[index]);
    if (index > kMostExtraStates) continue;
    const sim::Tree tree = trials.tree(symptom.state);
    tree.walk([&](const auto&, sim::InodeId id) { bytes += tree.inode(id).contents.size(); });
    if (bytes > kMostExtraBytes) continue;
    const std::string home = fmt::format("{}/also-{}", parent_path(defect.directory), index);
    symptom.directory = keep_state(trials, symptom.state, home);
  }
}

bool final_state_fails(Trials& trials) {
  const std::optional<bool> fails =
      trials.fails(killed_at(trials.run(), trials.run().steps.size()));
  if (!fails) throw Error("interrupted before any state was checked");
  return *fails;
}

}  // namespace derail::props::crash
