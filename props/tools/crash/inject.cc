#include "props/tools/crash/inject.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <map>

#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/crash/builtin.h"
#include "props/tools/crash/plain_run.h"
#include "props/tools/crash/sanity_checks.h"
#include "props/tools/crash/search.h"
#include "props/tools/crash/story.h"
#include "sim/process/journal/record.h"

namespace derail::props::crash {
namespace {

using Clock = std::chrono::steady_clock;

enum class Harm : std::uint8_t { hangs, ignored, damaged, retried_sync };

/// The cause, the end of the headline, and the fix.
std::array<std::string, 3> words_for(Harm harm) {
  switch (harm) {
    case Harm::hangs:
      return {"hangs-after-error", "and the program never ends",
              "When one thread or rank fails, pass the error on to all that wait for it."};
    case Harm::ignored:
      return {"error-ignored", "and the program ignores the error",
              "Check the result of every open, write, flush, close and rename, and give the save "
              "up if one fails."};
    case Harm::damaged:
      return {"error-leaves-damage", "and the program leaves a directory that fails the check",
              "Write under a temporary name and rename when all is synced, so that a failed save "
              "leaves the old checkpoint as it was."};
    case Harm::retried_sync:
      return {"failed-fsync-trusted", "and the program still relies on the file",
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
        error_name_(options.injection->name()),
        initial_(sim::record_at_rest(options.directory, workspace)),
        copies_(initial_, workspace) {}

  Findings run() {
    const auto before = Clock::now();
    sim::RecordedRun clean = record_plain_run(options_, fresh_copy(), copy_, workspace_);
    if (clean.stopped) return findings_of_hang(options_, clean, workspace_);
    if (clean.status != 0) throw UsageError(failure_of(clean, options_.program[0]));
    patience_ = std::min<Clock::duration>(options_.check.timeout + 10 * (Clock::now() - before),
                                          options_.program_timeout);
    require_changes(clean);
    findings_ = findings_of(clean);
    findings_.calls = clean.calls;
    const std::vector<std::size_t> chosen = chosen_calls();
    const std::unique_ptr<Checker> checker = checker_for(options_.check, clean, workspace_);
    checker_ = checker.get();
    Trials trials(clean, *checker, workspace_);
    if (final_state_fails(trials)) return without_injection(trials);
    if (options_.injection->error == EXDEV) return across_file_systems(chosen[0], trials);
    try_calls(chosen);
    require_check_sees_the_save(trials, findings_);
    return std::move(findings_);
  }

 private:
  /// Returns the program's arguments for that copy.
  std::vector<std::string> fresh_copy() {
    remove_tree(copy_);
    copies_.copy_to(copy_, initial_.start, 0);
    std::vector<std::string> arguments = options_.program;
    for (std::string& argument : arguments) argument = replaced(argument, "{}", copy_);
    return arguments;
  }

  sim::RecordedRun record_failing(std::size_t call) {
    const std::vector<std::string> arguments = fresh_copy();
    const Deadline deadline = Clock::now() + patience_;
    sim::RecordedRun run =
        sim::record({arguments,
                     copy_,
                     workspace_,
                     {{call, options_.injection->error}},
                     [&] { return interrupted() || Clock::now() > deadline; },
                     sim::isolation_in(workspace_, options_.check.allows_network)});
    if (options_.check.text.empty()) {
      builtin_ = make_builtin_checker(run, workspace_);
      checker_ = builtin_.get();
    }
    return run;
  }

  /// The run with no failed call has gone wrong already, and the search says where.
  Findings without_injection(Trials& trials) const {
    Options deaths = options_;
    deaths.model = CrashModel::kill;
    Findings findings = search_states(deaths, trials);
    findings.calls = findings_.calls;
    findings.no_verdict = "no error was injected, since the check fails even without one.";
    return findings;
  }

  /// The usual answer to EXDEV is a copy in place, which does its harm only in a crash.
  Findings across_file_systems(std::size_t call, Trials& clean) {
    const sim::RecordedRun run = record_failing(call);
    Trials trials(run, *checker_, workspace_);
    if (run.stopped || run.status != 0 || final_state_fails(trials) || !was_struck(run, call)) {
      begin_counting(1);
      judge(call, trials);
      finish_counting({call});
      require_check_sees_the_save(clean, findings_);
      return std::move(findings_);
    }
    Findings findings = search_states(options_, trials);
    findings.calls = findings_.calls;
    findings.notes.emplace_back("Renames into and out of --dir failed with EXDEV in this run.");
    for (Defect& defect : findings.list) {
      defect.story.insert(defect.story.begin(),
                          "      renames into and out of --dir fail with EXDEV");
    }
    return findings;
  }

  void begin_counting(std::size_t total) {
    findings_.unit = "call";
    findings_.coverage = {{error_name_, 0, total}};
  }

  void finish_counting(const std::vector<std::size_t>& chosen) {
    std::set<std::string> never;
    for (const std::size_t call : chosen) never.insert(without_numbers(findings_.calls[call].path));
    for (const std::size_t call : tried_) never.erase(without_numbers(findings_.calls[call].path));
    findings_.coverage[0].tried = tried_.size();
    findings_.coverage[0].never_tried = {never.begin(), never.end()};
    if (tried_.empty()) findings_.no_verdict = "no call was failed.";
  }

  void try_calls(const std::vector<std::size_t>& chosen) {
    begin_counting(chosen.size());
    const auto start = Clock::now();
    for (const std::size_t call : chosen) {
      if (interrupted() || Clock::now() > start + options_.time) break;
      show_progress(fmt::format("{} of {} calls, {} found", tried_.size(), chosen.size(),
                                findings_.list.size()));
      const sim::RecordedRun run = record_failing(call);
      Trials trials(run, *checker_, workspace_);
      judge(call, trials);
    }
    show_progress({});
    findings_.seconds = std::chrono::duration<double>(Clock::now() - start).count();
    finish_counting(chosen);
  }

  bool was_struck(const sim::RecordedRun& run, std::size_t call) const {
    const int error = options_.injection->error;
    return call < run.calls.size() && (error == ENOSPC || can_fail_with(run.calls[call], error));
  }

  std::vector<std::size_t> chosen_calls() const {
    const std::vector<sim::FallibleCall>& calls = findings_.calls;
    const Injection& injection = *options_.injection;
    if (injection.call) {
      const std::size_t at = *injection.call;
      if (at > calls.size()) {
        throw UsageError(fmt::format("--at is {}, but the program makes {} calls that can fail", at,
                                     calls.size()));
      }
      if (!can_fail_with(calls[at - 1], injection.error) && injection.error != ENOSPC) {
        throw UsageError(fmt::format("--at is {}, but {} of {} cannot fail with {}", at,
                                     calls[at - 1].name, shown(calls[at - 1].path), error_name_));
      }
      return {at - 1};
    }
    // The first of each sort comes before any second, so that a short budget sees every sort.
    std::map<std::pair<std::string_view, std::string>, int> seen;
    std::multimap<int, std::size_t> by_repeat;
    for (std::size_t index = 0; index < calls.size(); ++index) {
      if (!can_fail_with(calls[index], injection.error)) continue;
      by_repeat.emplace(seen[{calls[index].name, without_numbers(calls[index].path)}]++, index);
    }
    if (by_repeat.empty()) {
      throw UsageError(fmt::format(
          "the program makes no call that can fail with {}{}", error_name_,
          injection.error == EXDEV ? ": it renames nothing into or out of the directory" : ""));
    }
    std::vector<std::size_t> chosen;
    chosen.reserve(by_repeat.size());
    for (const auto& [repeat, index] : by_repeat) chosen.push_back(index);
    return chosen;
  }

  /// Judges how the run in which `call` failed has ended.
  void judge(std::size_t call, Trials& trials) {
    const sim::RecordedRun& run = trials.run();
    if (interrupted()) return;
    if (!was_struck(run, call)) {
      findings_.notes.push_back(fmt::format("In its own run, call {} was not reached.", call + 1));
      return;
    }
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
    tried_.push_back(call);
    if (harm) add(*harm, call, trials, state);
  }

  void add(Harm harm, std::size_t number, Trials& trials, const State& state) {
    const sim::FallibleCall& call = trials.run().calls[number];
    const auto [entry, is_new] =
        by_key_.try_emplace({harm, without_numbers(call.path)}, findings_.list.size());
    if (is_new) findings_.list.push_back(finding_for(harm, number, trials, state));
    Defect& defect = findings_.list[entry->second];
    ++defect.states;
    if (harm != Harm::hangs) {
      Symptoms seen;
      seen.add(trials.verdict(state)->failure, state);
      add_symptoms(trials, seen, defect);
    }
    if (std::ranges::find(defect.paths, call.path) == defect.paths.end()) {
      defect.paths.push_back(call.path);
    }
  }

  Defect finding_for(Harm harm, std::size_t number, Trials& trials, const State& state) const {
    const sim::RecordedRun& run = trials.run();
    const sim::FallibleCall& call = run.calls[number];
    const std::string failed =
        fmt::format("{} of {} fails with {}", call.name, shown(call.path), error_name_);
    const auto [cause, ending, fix] = words_for(harm);
    Defect defect{cause, error_name_, fmt::format("{}, {}", failed, ending), {}, fix};
    defect.story.push_back(fmt::format("{:>4}  {}   (--at {})", number + 1, failed, number + 1));
    if (options_.injection->error == EACCES) {
      defect.story.emplace_back("      so does each later call that needs permission");
    }
    if (const std::string said = last_line(run.output); !said.empty()) {
      defect.story.push_back(
          fmt::format("      the program {} \"{}\"", announcing_verb(options_.check), said));
    }
    if (harm == Harm::hangs) {
      defect.verdict.failure = fmt::format("still running after {:.0f} s",
                                           std::chrono::duration<double>(patience_).count());
    } else {
      defect.story.push_back(fmt::format("      the program ends with status {}", run.status));
    }
    if (harm == Harm::retried_sync) defect.story.emplace_back("      the page cache is dropped");
    keep_evidence(trials, state, options_.out, defect);
    return defect;
  }

  const Options& options_;
  std::string workspace_;
  std::string error_name_;
  sim::RecordedRun initial_;
  StateBuilder copies_;
  std::string copy_ = workspace_ + "/run";
  /// The built-in check is made anew for each run.
  std::unique_ptr<Checker> builtin_;
  Checker* checker_ = nullptr;
  std::vector<std::size_t> tried_;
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
