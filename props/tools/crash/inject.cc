#include "props/tools/crash/inject.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "model/os/interrupts.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/builtin.h"
#include "props/tools/crash/story.h"
#include "sim/record/record.h"

namespace derail::props::crash {
namespace {

using Clock = std::chrono::steady_clock;

enum class Harm : std::uint8_t { hangs, ignored, damaged, retried_sync };

/// The cause, the end of the headline, and the fix.
std::array<std::string, 3> words_for(Harm harm) {
  switch (harm) {
    case Harm::hangs:
      return {"hangs-after-error", "and the program never ends",
              "Let a failure in one thread or rank reach all that wait for it."};
    case Harm::ignored:
      return {
          "error-ignored", "and the program goes on as though it had not",
          "Check the result of every write, flush and close, and give the save up if one fails."};
    case Harm::damaged:
      return {"error-leaves-damage", "and the program leaves a directory that fails the check",
              "Write under a temporary name and rename when all is synced, so that a failed save "
              "leaves the old checkpoint as it was."};
    case Harm::retried_sync:
      return {"failed-fsync-trusted", "and the program relies on the file all the same",
              "After a failed fsync the kernel may drop the data and report success the next time. "
              "Write the file again from the start, or give the save up."};
  }
  return {};
}

class Injector {
 public:
  Injector(const Options& options, const std::string& workspace)
      : options_(options),
        workspace_(workspace),
        error_name_(options.injection->error == ENOSPC ? "ENOSPC" : "EIO"),
        initial_(sim::record_at_rest(options.directory, workspace)),
        copies_(initial_, workspace) {}

  Findings run() {
    const auto before = Clock::now();
    sim::RecordedRun clean = record(std::nullopt, kNoDeadline);
    patience_ = options_.check.timeout + 10 * (Clock::now() - before);
    require_success(clean, options_.program[0]);
    findings_ = {.steps = clean.steps.size(), .calls = clean.calls, .notes = clean.notes};
    const std::vector<std::size_t> chosen = chosen_calls();
    checker_ = checker_for(options_.check, clean, workspace_);
    {
      Trials trials(clean, *checker_, workspace_);
      require_sound_check(trials);
    }
    findings_.states_total = chosen.size();
    const auto start = Clock::now();
    for (const std::size_t call : chosen) {
      if (interrupted() || Clock::now() > start + options_.time) break;
      show_progress(fmt::format("{} of {} calls, {} found", findings_.states_tried, chosen.size(),
                                findings_.list.size()));
      try_call(call);
    }
    show_progress({});
    findings_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    return std::move(findings_);
  }

 private:
  sim::RecordedRun record(std::optional<sim::InjectedFault> fault, Deadline deadline) {
    const std::string copy = workspace_ + "/run";
    remove_tree(copy);
    copies_.copy_to(copy, initial_.start, 0);
    std::vector<std::string> arguments = options_.program;
    for (std::string& argument : arguments) argument = replaced(argument, "{}", copy);
    return sim::record({arguments, copy, workspace_, fault,
                        [&] { return interrupted() || Clock::now() > deadline; }});
  }

  std::vector<std::size_t> chosen_calls() const {
    const std::vector<sim::FallibleCall>& calls = findings_.calls;
    if (calls.empty())
      throw UsageError("the program changes nothing under {}, so no call can fail");
    const Injection& injection = *options_.injection;
    if (injection.call) {
      if (*injection.call <= calls.size()) return {*injection.call - 1};
      throw UsageError(fmt::format("--at is {}, but the program makes {} calls that can fail",
                                   *injection.call, calls.size()));
    }
    // The first of each sort comes before any second, so that a short budget sees every sort.
    std::map<std::pair<std::string_view, std::string>, int> seen;
    std::multimap<int, std::size_t> by_repeat;
    for (std::size_t index = 0; index < calls.size(); ++index) {
      if (injection.error == ENOSPC && !calls[index].needs_space) continue;
      by_repeat.emplace(seen[{calls[index].name, without_numbers(calls[index].path)}]++, index);
    }
    std::vector<std::size_t> chosen;
    chosen.reserve(by_repeat.size());
    for (const auto& [repeat, index] : by_repeat) chosen.push_back(index);
    return chosen;
  }

  void try_call(std::size_t call) {
    sim::RecordedRun run =
        record(sim::InjectedFault{call, options_.injection->error}, Clock::now() + patience_);
    if (interrupted()) return;
    if (call >= run.calls.size()) {
      findings_.notes.push_back(fmt::format("In its own run, call {} was not reached.", call + 1));
      return;
    }
    if (options_.check.text.empty()) checker_ = make_builtin_checker(run, workspace_);
    Trials trials(run, *checker_, workspace_);
    State state = killed_at(run, run.steps.size());
    std::optional<Harm> harm;
    if (run.stopped) {
      harm = Harm::hangs;
    } else if (trials.fails(state) == true) {
      harm = run.status == 0 ? Harm::ignored : Harm::damaged;
    } else if (run.calls[call].syncs && options_.model == CrashModel::power) {
      // With no losses, this differs only by the writes that a failed fsync has dropped.
      state.model = CrashModel::power;
      if (trials.fails(state) == true) harm = Harm::retried_sync;
    }
    findings_.checks += trials.checks();
    if (interrupted()) return;
    ++findings_.states_tried;
    if (harm) add(*harm, call, trials, state);
  }

  void add(Harm harm, std::size_t number, Trials& trials, const State& state) {
    const sim::FallibleCall& call = trials.run().calls[number];
    const auto [entry, is_new] =
        by_key_.try_emplace({harm, without_numbers(call.path)}, findings_.list.size());
    if (is_new) findings_.list.push_back(finding_for(harm, number, trials, state));
    Finding& finding = findings_.list[entry->second];
    ++finding.states;
    if (std::ranges::find(finding.paths, call.path) == finding.paths.end()) {
      finding.paths.push_back(call.path);
    }
  }

  Finding finding_for(Harm harm, std::size_t number, Trials& trials, const State& state) const {
    const sim::RecordedRun& run = trials.run();
    const sim::FallibleCall& call = run.calls[number];
    const std::string failed =
        fmt::format("{} of {} fails with {}", call.name, shown(call.path), error_name_);
    const auto [cause, ending, fix] = words_for(harm);
    Finding finding{cause, error_name_, fmt::format("{}, {}", failed, ending), {}, fix};
    finding.story.push_back(fmt::format("{:>4}  {}   (--at {})", number + 1, failed, number + 1));
    if (const std::string said = last_line(run.output); !said.empty()) {
      finding.story.push_back(
          fmt::format("      the program {} \"{}\"", announcing_verb(options_.check), said));
    }
    if (harm == Harm::hangs) {
      finding.verdict.failure = fmt::format("still running after {:.0f} s",
                                            std::chrono::duration<double>(patience_).count());
    } else {
      finding.story.push_back(fmt::format("      the program ends with status {}", run.status));
    }
    if (harm == Harm::retried_sync) finding.story.emplace_back("      the page cache is dropped");
    keep_evidence(trials, state, options_.out, finding);
    return finding;
  }

  const Options& options_;
  std::string workspace_;
  std::string error_name_;
  sim::RecordedRun initial_;
  StateBuilder copies_;
  std::unique_ptr<Checker> checker_;
  Clock::duration patience_{};
  Findings findings_;
  std::map<std::pair<Harm, std::string>, std::size_t> by_key_;
};

}  // namespace

Findings test_failed_calls(const Options& options, const std::string& workspace) {
  const auto has_place = [](const std::string& word) { return word.find("{}") != word.npos; };
  if (std::ranges::none_of(options.program, has_place)) {
    throw UsageError(
        "--inject runs the program many times, each on a fresh copy of --dir. Put {} in the "
        "program's arguments where that directory goes.");
  }
  return Injector(options, workspace).run();
}

}  // namespace derail::props::crash
