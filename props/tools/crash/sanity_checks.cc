#include "props/tools/crash/sanity_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "model/os/interrupts.h"
#include "props/tools/crash/name_patterns.h"
#include "props/tools/crash/story.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kMostSingleRemovals = 32;
constexpr std::size_t kChangesNamed = 4;

bool is_a_change(const sim::Step& step) { return step.kind < sim::StepKind::sync; }

/// By inode. All that was not there at the start counts, such as what came in with a folder.
std::vector<bool> changed_inodes(const sim::RecordedRun& run) {
  std::vector<bool> changed(run.last_paths.size(), true);
  changed[sim::kRootInode] = false;
  run.start.walk([&](const std::string&, sim::InodeId id) { changed[id] = false; });
  for (const sim::Step& step : run.steps) {
    if (is_a_change(step)) changed[step.inode] = true;
  }
  return changed;
}

/// Where the save may have gone instead, as a sentence after a space; or nothing.
std::string elsewhere(const sim::RecordedRun& run) {
  if (!run.links_out.empty()) {
    return fmt::format(" It wrote behind the symlink {}, which leads out to {}.",
                       shown(run.links_out[0].path), shown(run.links_out[0].target));
  }
  std::vector<std::string> paths;
  std::ranges::transform(run.written_outside, std::back_inserter(paths), shown);
  return paths.empty() ? "" : fmt::format(" Elsewhere it wrote {}.", fmt::join(paths, ", "));
}

std::string some_changes(const sim::RecordedRun& run, const std::vector<bool>& changed) {
  std::set<std::string> paths;
  for (sim::InodeId id = 0; id < changed.size(); ++id) {
    const std::string& path = run.last_paths[id];
    if (changed[id] && !path.empty()) paths.insert(shown(without_numbers(path)));
  }
  const std::size_t count = std::min(paths.size(), kChangesNamed);
  return fmt::format("{}{}", fmt::join(paths.begin(), std::next(paths.begin(), count), ", "),
                     count < paths.size() ? " and more" : "");
}

/// Tries directories that no crash need leave, but that any check should reject, even one that
/// looks only at names and sizes.
bool rejects_a_wreck(Trials& trials, const std::vector<bool>& changed) {
  const State end = killed_at(trials.run(), trials.run().steps.size());
  const sim::Tree whole = trials.tree(end);
  const auto rejects = [&](const sim::Tree& tree) {
    const Verdict* verdict = trials.verdict(tree, end);
    if (verdict == nullptr) throw Error("interrupted before the check had been seen to work");
    return verdict->failed();
  };
  sim::Tree emptied = whole;
  sim::Tree removed = whole;
  std::map<PatternId, sim::Place> singles;
  const NamePatterns patterns(trials.run());
  whole.walk([&](const std::string& path, sim::InodeId id) {
    if (!changed[id]) return;
    const sim::Place place = whole.resolve(path, false).place;
    emptied.edit(id).contents = {};
    removed.edit(place.directory).entries.erase(place.name);
    if (singles.size() < kMostSingleRemovals) singles[patterns.of(id)] = place;
  });
  // What the program leaves alone proves nothing, such as the checkpoint that it resumed from. But
  // the worst that a program which deletes can do is to delete that too.
  bool deletes = false;
  trials.run().start.walk([&](const std::string& path, sim::InodeId) {
    deletes = deletes || !whole.resolve(path, false).inode;
  });
  return rejects(emptied) || rejects(removed) || (deletes && rejects(sim::Tree())) ||
         std::ranges::any_of(singles, [&](const auto& single) {
           sim::Tree tree = whole;
           tree.edit(single.second.directory).entries.erase(single.second.name);
           return rejects(tree);
         });
}

}  // namespace

void require_changes(const sim::RecordedRun& run) {
  if (std::ranges::any_of(run.steps, is_a_change)) return;
  throw UsageError(fmt::format(
      "the program changed nothing under {}, so there is no crash to test.{} Give --dir the "
      "directory that it saves in.",
      shown(run.directory), elsewhere(run)));
}

void require_a_pass(Trials& trials) {
  if (trials.passes() > 0) return;
  const Verdict& verdict = *trials.verdict(killed_at(trials.run(), trials.run().steps.size()));
  throw UnfitCheck(fmt::format(
      "the check fails on the final, uncrashed state and on every other that was tried ({}), so it "
      "can say nothing about crashes: {}{}",
      trials.checks() - 1, verdict.failure, quoted_tail(verdict.output)));
}

void require_check_sees_the_save(Trials& trials, Findings& findings) {
  const sim::RecordedRun& run = trials.run();
  if (const sim::LinkOut* link = trials.followed_link()) {
    findings.no_verdict = fmt::format(
        "the program saves through the symlink {} to {}, and the check reads it there. No crash is "
        "tried outside --dir, so give --dir a directory that holds the save itself.",
        shown(link->path), shown(link->target));
    return;
  }
  for (const sim::LinkOut& link : run.links_out) {
    findings.notes.push_back(
        fmt::format("The symlink {} leads out of --dir. What the program wrote there, in {}, is "
                    "the same in every state.",
                    shown(link.path), shown(link.target)));
  }
  const Verdict* at_the_end = trials.verdict(killed_at(run, run.steps.size()));
  if (findings.no_verdict.empty() && at_the_end != nullptr && at_the_end->found_no_announcement) {
    findings.no_verdict =
        "the check calls require_announced, but its pattern matches nothing that the program "
        "printed, so a lost save would pass. Have the program print `saved step N` after each "
        "save, or give its own words as pattern=.";
  }
  if (!findings.list.empty() || !findings.no_verdict.empty() || interrupted()) return;
  const std::vector<bool> changed = changed_inodes(run);
  if (std::ranges::any_of(trials.ever_opened(), [&](sim::InodeId id) { return changed[id]; })) {
    return;
  }
  trials.set_deadline(kNoDeadline);
  if (rejects_a_wreck(trials, changed)) return;
  throw UnfitCheck(fmt::format(
      "the check {}passes even when all that the program changed under --dir is emptied or "
      "removed, so its passes mean nothing. There the program changed {}.{} Let the check load "
      "the save from the directory that it is given.",
      trials.sees_all_opens() ? "opens no file that the program wrote, and " : "",
      some_changes(run, changed), elsewhere(run)));
}

}  // namespace derail::props::crash
