#include "props/tools/crash/story.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "model/env/files.h"
#include "model/text/words.h"
#include "sim/process/journal/step_text.h"

namespace derail::props::crash {
namespace {

using sim::Fate;
using sim::Step;
using sim::StepKind;

constexpr std::size_t kMaxLossesTold = 6;

bool is_directory(const sim::RecordedRun& run, const Step& step) {
  return run.start.inode(step.inode).kind == EntryKind::directory;
}

std::string what_became_of(const Fate& fate) {
  if (fate.kind == Fate::lost) return "lost";
  if (fate.kind == Fate::torn) return "cut off after " + counted(fate.kept_bytes, "byte");
  return fate.kept_bytes == 0 ? "left as zeros" : "zeros after " + counted(fate.kept_bytes, "byte");
}

class Teller {
 public:
  Teller(const sim::RecordedRun& run, const Diagnosis& diagnosis, std::string_view announces)
      : run_(run), diagnosis_(diagnosis), state_(diagnosis.state), announces_(announces) {}

  std::vector<std::string> story() const {
    if (diagnosis_.cause == Cause::fails_without_crash) return uncrashed_story();
    std::map<std::size_t, std::string> told;
    if (state_.point > 0 && diagnosis_.cause != Cause::announced_early) {
      told[diagnosis_.culprit] = text_.describe(culprit());
    }
    if (has_happened()) told[*diagnosis_.partner] = text_.describe(run_.steps[*diagnosis_.partner]);
    if (const auto sync = early_sync()) {
      told[*sync] = text_.describe(run_.steps[*sync]) + "   <- too soon";
    }
    const std::size_t untold = tell_losses(told);

    std::vector<std::string> lines;
    lines.reserve(told.size() + 4);
    for (const auto& [index, text] : told) lines.push_back(line(index, text));
    if (untold > 0) lines.push_back(aside(fmt::format("and {} more are lost", untold)));
    if (diagnosis_.was_announced) lines.push_back(aside("the program " + announcement()));
    lines.push_back(aside(state_.model == CrashModel::power ? "power loss" : "killed"));
    if (diagnosis_.partner && !has_happened()) {
      const std::string text = text_.describe(run_.steps[*diagnosis_.partner]);
      lines.push_back(
          line(*diagnosis_.partner, text + "   <- not reached; after it the check passes"));
    }
    return lines;
  }

  /// The cause, the headline and the fix.
  std::array<std::string, 3> words() const {
    switch (diagnosis_.cause) {
      case Cause::fails_without_crash:
        return {"fails-without-crash",
                is_at_end()
                    ? "no crash is needed: what the program leaves at its end fails the check"
                    : fmt::format("no crash is needed: a whole save, begun with {}, fails "
                                  "the check",
                                  name()),
                "No fsync or rename can fix this. In the kept directory, compare what the program "
                "saved and deleted with what a resume needs."};
      case Cause::fails_from_the_start:
        return {"fails-from-the-start", "the check fails before the program has changed anything",
                "Let the check accept a directory in which nothing has been saved yet, or start "
                "from one that holds a checkpoint."};
      case Cause::announced_early:
        return {"announced-early", fmt::format("the program {} too early", announcement()),
                "Announce a save only once its last write, rename and fsync are done."};
      case Cause::overwritten_in_place:
        return {
            "overwritten-in-place",
            fmt::format("{} is overwritten in place, so a crash leaves neither version", name()),
            fmt::format("Write a temporary file beside it, fsync that, rename it over {}, and "
                        "fsync the directory.",
                        name())};
      case Cause::visible_before_complete:
        return {"visible-before-complete",
                fmt::format("{} has its final name before it is complete", incomplete()),
                "Write it under a name that readers ignore, flush and fsync all of it, rename it, "
                "and fsync the directory above."};
      case Cause::deleted_before_replaced:
        return {"deleted-before-replaced",
                fmt::format("{} is deleted before anything has taken its place", name()),
                "Make the new one durable first, and then delete the old one or rename over it."};
      case Cause::deleted_piecemeal:
        return {"deleted-piecemeal",
                fmt::format("{} is deleted while the files that belong with it are still visible",
                            name()),
                "Rename the whole checkpoint to a name that readers ignore, fsync the directory "
                "above, and only then delete."};
      case Cause::torn_append:
        return {"torn-write", fmt::format("a write to {} can be cut off in the middle", name()),
                "Let readers ignore an unfinished last record, or write a temporary file, fsync it "
                "and rename it into place."};
      case Cause::not_atomic:
        return {"not-atomic",
                fmt::format("a crash after the program {} leaves a change half made",
                            text_.describe(culprit())),
                "Reorder the steps so that each leaves a usable directory, or prepare all under "
                "another name and switch with one rename."};
      case Cause::file_not_synced: {
        auto words = unsynced("file-not-synced");
        if (early_sync())
          words[2] += " If its fsync was meant to cover this, call flush() before the fsync.";
        return words;
      }
      case Cause::directory_not_synced:
        return unsynced("directory-not-synced");
    }
    return {};
  }

 private:
  const Step& culprit() const { return run_.steps[diagnosis_.culprit]; }
  std::string name() const { return text_.final_name(culprit()); }
  bool has_happened() const { return diagnosis_.partner && *diagnosis_.partner < state_.point; }

  bool is_at_end() const { return state_.point == run_.steps.size(); }

  std::vector<std::string> uncrashed_story() const {
    constexpr std::string_view kMark = "   <- the check fails from here on";
    return {diagnosis_.was_announced
                ? aside(fmt::format("the program {}{}", announcement(), kMark))
                : line(diagnosis_.culprit, text_.describe(culprit()).append(kMark)),
            aside(is_at_end() ? fmt::format("the program ends with status {}", run_.status)
                              : fmt::format("the save is whole after operation {}", state_.point))};
  }

  /// An fsync of the lost file that came before its last write, and is not followed by another.
  std::optional<std::size_t> early_sync() const {
    if (diagnosis_.cause != Cause::file_not_synced) return std::nullopt;
    const auto syncs = [&](const Step& step) {
      return step.kind == StepKind::sync && step.inode == culprit().inode;
    };
    if (std::any_of(&culprit(), &run_.steps.back() + 1, syncs)) return std::nullopt;
    for (std::size_t index = diagnosis_.culprit; index-- > 0;) {
      if (syncs(run_.steps[index])) return index;
    }
    return std::nullopt;
  }

  std::string incomplete() const {
    const bool is_part = !is_directory(run_, culprit()) && diagnosis_.partner &&
                         run_.steps[*diagnosis_.partner].inode != culprit().inode;
    return is_part ? text_.directory(parent_path(culprit().path)) : name();
  }

  std::string announcement() const {
    const std::string_view printed =
        std::string_view(run_.output).substr(0, diagnosis_.announced_bytes);
    return fmt::format("{} \"{}\"", announces_, last_line(printed));
  }

  std::array<std::string, 3> unsynced(std::string cause) const {
    const std::string relies = diagnosis_.was_announced ? announcement()
                               : diagnosis_.partner
                                   ? text_.describe(run_.steps[*diagnosis_.partner])
                                   : "";
    auto [headline, fix] = text_.missing_sync(culprit(), relies);
    fix += relies.empty() ? ", and hide it from readers until then." : ".";
    return {std::move(cause), std::move(headline), std::move(fix)};
  }

  /// Tells the lost writes to one file in one line. Returns how many losses are left out.
  std::size_t tell_losses(std::map<std::size_t, std::string>& told) const {
    std::map<sim::InodeId, std::vector<std::size_t>> writes;
    std::size_t untold = 0;
    for (const Loss& loss : state_.losses) {
      const Step& step = run_.steps[loss.step];
      if (step.kind == StepKind::write && loss.fate.kind == Fate::lost) {
        writes[step.inode].push_back(loss.step);
      } else if (told.size() < kMaxLossesTold || told.contains(loss.step)) {
        told[loss.step] = text_.describe(step) + "   <- " + what_became_of(loss.fate);
      } else {
        ++untold;
      }
    }
    for (const auto& [inode, steps] : writes) {
      if (told.size() >= kMaxLossesTold && !told.contains(steps.back())) {
        untold += steps.size();
        continue;
      }
      std::uint64_t bytes = 0;
      for (const std::size_t step : steps) bytes += run_.steps[step].data.size();
      told[steps.back()] = fmt::format("writes {} to {}   <- lost", counted(bytes, "byte"),
                                       shown(run_.steps[steps.back()].path));
    }
    return untold;
  }

  std::string line(std::size_t index, const std::string& text) const {
    return story_line(run_, index, text);
  }
  static std::string aside(const std::string& text) { return "      " + text; }

  const sim::RecordedRun& run_;
  sim::StepText text_{run_};
  const Diagnosis& diagnosis_;
  const State& state_;
  std::string_view announces_;
};

}  // namespace

std::string shown(std::string_view path) { return shortened(path, 160); }

std::string story_line(const sim::RecordedRun& run, std::size_t step, std::string_view text) {
  return fmt::format("{:>4}  process {}  {}", step + 1, run.steps[step].process, text);
}

std::string_view fault_in_words(std::string_view fault) {
  if (fault == "none") return "no fault";
  if (fault == "kill") return "process death";
  return fault == "power" ? "power loss" : fault;
}

Defect explain(const sim::RecordedRun& run, const Group& group, std::string_view announces) {
  const Teller teller(run, group.first, announces);
  auto [cause, headline, fix] = teller.words();
  const bool needs_crash = group.first.cause != Cause::fails_without_crash;
  Defect defect{.cause = std::move(cause),
                .fault = !needs_crash                                   ? "none"
                         : group.first.state.model == CrashModel::power ? "power"
                                                                        : "kill",
                .headline = std::move(headline),
                .story = teller.story(),
                .fix = std::move(fix),
                .paths = {group.paths.begin(), group.paths.end()},
                .states = group.states};
  if (!group.first.narrowed) {
    defect.story.push_back(fmt::format("Time ran out before this was narrowed down; {} is a guess.",
                                       needs_crash ? "the cause" : "where it begins"));
  }
  return defect;
}

}  // namespace derail::props::crash
