#include "props/tools/run/find_saves.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

#include "model/env/error.h"
#include "model/env/files.h"
#include "props/tools/run/model_shapes.h"
#include "sim/job/pattern.h"
#include "sim/process/paths.h"

namespace derail::props::job {
namespace {

using sim::job::name_pattern;

constexpr std::size_t kMostRestartsForLatest = 12;
constexpr std::size_t kMostRestartsForForms = 8;

bool is_new_with_tensors(const WrittenFile& file) { return file.is_new && file.may_hold_tensors; }
bool has_tensors(const FileWrite& write) {
  return std::ranges::any_of(write.files, is_new_with_tensors);
}

/// Those that may hold tensors first, and otherwise by time.
std::vector<const FileWrite*> mid_run_writes(const Reference& reference) {
  std::vector<const FileWrite*> writes;
  for (const FileWrite& write : reference.uninterrupted.writes) {
    const bool in_mid_run = write.after_update > 0 && write.after_update < reference.updates();
    if (in_mid_run && !write.files.empty()) writes.push_back(&write);
  }
  std::ranges::stable_partition(writes, [](const FileWrite* each) { return has_tensors(*each); });
  return writes;
}

bool is_called_best(const std::string& path) {
  std::string name = base_name(path);
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  return name.find("best") != std::string::npos;
}

/// What a restart has made of the FileWrite after which the job before it was stopped.
struct Restart {
  /// Those of its files that the restart read.
  std::vector<WrittenFile> loaded;
  /// Whether it went on from the weights of that update.
  bool resumes = false;
  /// Whether it failed, made no update, or went on from weights that no job had.
  bool goes_wrong = false;
  /// Whether it went on from the weights of another update.
  bool is_behind = false;
  /// Of its first step, beside the uninterrupted run's.
  bool has_optimizer = false;
  int other_parts_alike = 0;
  JobLog log;

  bool loads_tensors() const { return std::ranges::any_of(loaded, is_new_with_tensors); }
};

class SaveFinder {
 public:
  SaveFinder(Reference& reference, const std::set<std::string>& stable_patterns,
             const ResumeArguments& arguments, const TryRestart& try_restart)
      : reference_(reference),
        saves_(reference.saves),
        stable_patterns_(stable_patterns),
        arguments_(arguments),
        try_restart_(try_restart),
        writes_(mid_run_writes(reference)) {}

  void find() {
    const bool may_save = !writes_.empty() && has_tensors(*writes_[0]);
    if (arguments_.has_latest()) find_latest_kinds();
    const std::optional<Restart> first = find_forms();
    if (!saves_.forms.empty()) return;
    if (may_save) return without_resume(*first);
    if (const std::string& path = reference_.uninterrupted.saved_elsewhere; !path.empty()) {
      reference_.no_restarts = {
          false,
          fmt::format("the job writes {}, but derail does not track saves in TMPDIR, /dev/shm or a "
                      "cache. If that is the job's checkpoint, save it in another folder. If the "
                      "job has no checkpoints, give --skip resume,preempt",
                      path)};
      return;
    }
    const bool at_end = std::ranges::any_of(reference_.uninterrupted.writes, [](const auto& each) {
      return each.after_update > 0 && has_tensors(each);
    });
    reference_.no_restarts = {true, at_end ? "the job saves only after its last update"
                                           : "the job saves nothing while it trains"};
  }

 private:
  struct Candidate {
    LatestKind latest;
    std::string path;
    const FileWrite* write = nullptr;
    /// 3: it gives the weights and the optimizer's state. 2: the weights. 1: it is read at all.
    int grade = 0;
    int other_parts_alike = 0;
  };

  FileKind kind_of(const WrittenFile& file) const {
    const std::string pattern = name_pattern(file.path);
    return {pattern, stable_patterns_.contains(pattern) ? "" : file.origin, file.may_hold_tensors};
  }

  std::vector<FileKind> form_of(const std::vector<WrittenFile>& files) const {
    std::vector<FileKind> form;
    const bool any_new = std::ranges::any_of(files, &WrittenFile::is_new);
    for (const WrittenFile& file : files) {
      const auto has_it = [&](const FileKind& kind) { return kind.has(file); };
      // A log that grows with each save, and that a restart reads, also grows without one.
      if (file.is_folder || (any_new && !file.is_new) || std::ranges::any_of(form, has_it))
        continue;
      form.push_back(kind_of(file));
    }
    std::ranges::stable_partition(form, &FileKind::may_hold_tensors);
    return form;
  }

  Restart restart_after(const FileWrite& write) const {
    std::vector<PlayedJob> played = try_restart_(write.after_update);
    const std::optional<ResumePoint>& start = played[1].start;
    Restart restart{.goes_wrong = !start || !start->updates, .log = std::move(played[1].log)};
    if (played[0].log.writes.empty()) return restart;
    std::ranges::copy_if(
        played[0].log.writes.back().files, std::back_inserter(restart.loaded),
        [&](const auto& file) { return restart.log.files_read.contains(file.path); });
    if (restart.loaded.empty() || restart.goes_wrong) return restart;
    restart.resumes = reference_.stands_still() || start->updates == write.after_update;
    restart.is_behind = !restart.resumes && start->updates > 0;
    const std::size_t rank = reference_.first_training_rank();
    const auto& steps = reference_.uninterrupted.ranks[rank].steps;
    if (!restart.resumes || start->steps.empty() || start->steps[rank] == steps.size() ||
        restart.log.ranks[rank].steps.empty()) {
      return restart;
    }
    const auto& expected = steps[start->steps[rank]];
    const auto& actual = restart.log.ranks[rank].steps[0];
    restart.has_optimizer = expected.optimizer == actual.optimizer;
    restart.other_parts_alike =
        int{expected.batches == actual.batches} + int{expected.rates == actual.rates};
    return restart;
  }

  /// The likeliest first: a folder that is made for one save, a file, a folder of many saves.
  std::vector<Candidate> latest_candidates() const {
    std::vector<Candidate> candidates;
    std::vector<WrittenFile> folders;
    for (const FileWrite& write : reference_.uninterrupted.writes) {
      std::ranges::copy_if(write.files, std::back_inserter(folders), &WrittenFile::is_folder);
    }
    std::multimap<std::tuple<bool, int, std::ptrdiff_t>, Candidate> ranked;
    const auto add = [&](const WrittenFile& file, const FileWrite* write) {
      const auto has_it = [&](const auto& entry) { return entry.second.latest.kind.has(file); };
      if (!matches_end(arguments_.glob(), file.path) || std::ranges::any_of(ranked, has_it)) return;
      const bool is_older = std::ranges::count(write->files, file.path, &WrittenFile::path) == 0;
      const int sort = is_older ? 2 : file.is_folder ? 0 : 1;
      ranked.insert({{is_called_best(file.path), sort, -std::ranges::count(file.path, '/')},
                     {{kind_of(file), is_older}, file.path, write}});
    };
    for (const FileWrite* write : writes_) {
      for (const WrittenFile& file : write->files) {
        const bool counts = has_tensors(*writes_[0]) ? file.may_hold_tensors : !file.is_folder;
        if (!file.is_new || !(counts || file.is_symlink)) continue;
        add(file, write);
        for (const WrittenFile& folder : folders) {
          if (sim::lies_in(file.path, folder.path)) add(folder, write);
        }
      }
    }
    for (auto& [rank, candidate] : ranked) candidates.push_back(std::move(candidate));
    return candidates;
  }

  void find_latest_kinds() {
    std::vector<Candidate> tried;
    for (Candidate& candidate : latest_candidates()) {
      const auto settles = [&](const Candidate& other) {
        const std::string& one = candidate.latest.kind.pattern;
        const std::string& two = other.latest.kind.pattern;
        return other.grade >= 2 && (sim::lies_in(one, two) || sim::lies_in(two, one) ||
                                    (is_called_best(one) && !is_called_best(two)));
      };
      if (tried.size() == kMostRestartsForLatest || std::ranges::any_of(tried, settles)) continue;
      saves_.latest_kinds = {candidate.latest};
      const Restart restart = restart_after(*candidate.write);
      candidate.grade =
          int{!restart.loaded.empty()} + int{restart.resumes} + int{restart.has_optimizer};
      candidate.other_parts_alike = restart.other_parts_alike;
      tried.push_back(std::move(candidate));
    }
    saves_.latest_kinds.clear();
    if (tried.empty() && !arguments_.glob().empty() && !writes_.empty()) {
      throw UsageError(
          fmt::format("--resume-args: nothing that the job saves while it trains matches {}",
                      arguments_.glob()));
    }
    if (tried.empty()) return;
    const Candidate& best = *std::ranges::max_element(tried, {}, &Candidate::grade);
    for (const Candidate& candidate : tried) {
      // An export may give the weights too, but less of the rest than the checkpoint beside it.
      const auto is_better = [&](const Candidate& other) {
        return other.write == candidate.write && other.grade == best.grade &&
               other.other_parts_alike > candidate.other_parts_alike;
      };
      const bool resumes = best.grade >= 2 && candidate.grade == best.grade;
      if (resumes ? std::ranges::none_of(tried, is_better)
                  : &candidate == &best && best.grade < 2) {
        saves_.latest_kinds.push_back(candidate.latest);
      }
    }
  }

  /// By what the uninterrupted run has left in files of the same kind.
  bool loads_model(const Restart& restart) const {
    const ModelShapes shapes(reference_.uninterrupted);
    return std::ranges::any_of(
        reference_.uninterrupted.saved, [&](const sim::job::SavedFile& file) {
          const auto is_loaded = [&](const WrittenFile& each) {
            return sim::lies_in(name_pattern(each.path), name_pattern(file.written.path));
          };
          return std::ranges::any_of(restart.loaded, is_loaded) &&
                 std::ranges::any_of(file.contents->tensors,
                                     [&](const auto& each) { return shapes.has(each); });
        });
  }

  /// Returns the first restart that it has tried.
  std::optional<Restart> find_forms() {
    std::optional<Restart> first;
    std::optional<Restart> in_vain;
    std::vector<std::vector<FileKind>> tried;
    for (const FileWrite* write : writes_) {
      const std::vector<FileKind> all = form_of(write->files);
      const auto is_same = [&](const std::vector<FileKind>& other) {
        return other.size() == all.size() && Saves{{other}}.made_by(*write);
      };
      if (!has_tensors(*write) && !saves_.forms.empty()) break;
      if (all.empty() || tried.size() == kMostRestartsForForms || saves_.made_by(*write) ||
          std::ranges::any_of(tried, is_same)) {
        continue;
      }
      tried.push_back(all);
      const Restart restart = restart_after(*write);
      if (!first) first = restart;
      if (restart.resumes || (restart.goes_wrong && restart.loads_tensors())) {
        accept(restart.loaded, restart);
      } else if (restart.loads_tensors() && !in_vain &&
                 (restart.is_behind || !arguments_.empty() || loads_model(restart))) {
        // Without one of those, what it has loaded may be no more than a cache of its data.
        in_vain = restart;
      }
    }
    if (saves_.forms.empty() && in_vain) accept(in_vain->loaded, *in_vain);
    return first;
  }

  void accept(const std::vector<WrittenFile>& files, const Restart& restart) {
    if (saves_.forms.empty()) {
      reference_.recovery_points = restart.log.points;
      reference_.updates_thrown_away = restart.log.updates_thrown_away;
    }
    saves_.forms.push_back(form_of(files));
  }

  /// The job writes what looks like a save, and no restart has loaded it.
  void without_resume(const Restart& restart) {
    std::vector<WrittenFile> tensors;
    std::ranges::copy_if(writes_[0]->files, std::back_inserter(tensors), is_new_with_tensors);
    // The user has said how it resumes, so the plan's runs will show that it does not.
    if (!arguments_.empty()) return accept(tensors, restart);
    const std::string outcome =
        restart.log.end == sim::job::JobEnd::finished
            ? "a restart does not load that"
            : fmt::format("a restart fails before it loads that ({})", restart.log.problem);
    reference_.no_restarts = {
        false,
        fmt::format("the job never resumes: it writes {} after update {}, and {}. If it needs "
                    "an option for that, give --resume-args. If it is not meant to resume, "
                    "give --skip resume,preempt",
                    reference_.shown(tensors[0].path), writes_[0]->after_update, outcome)};
  }

  Reference& reference_;
  Saves& saves_;
  const std::set<std::string>& stable_patterns_;
  const ResumeArguments& arguments_;
  const TryRestart& try_restart_;
  std::vector<const FileWrite*> writes_;
};

bool clears_saves_away(const Reference& reference) {
  // The code that rotates saves in mid-run is no such clearing, whenever it takes the newest.
  std::set<std::string> rotations;
  for (const FileWrite& write : reference.uninterrupted.writes) {
    for (const WrittenFile& file : write.removed) {
      if (!reference.saves.is_part(file)) continue;
      if (write.after_update < reference.updates()) rotations.insert(file.removed_at);
      if (!rotations.contains(file.removed_at)) return true;
    }
  }
  return false;
}

}  // namespace

bool has_possible_save(const Reference& reference) { return !mid_run_writes(reference).empty(); }

void find_saves(Reference& reference, const std::set<std::string>& patterns_of_other_run,
                const ResumeArguments& arguments, const TryRestart& try_restart) {
  SaveFinder(reference, patterns_of_other_run, arguments, try_restart).find();
  for (const FileWrite& write : reference.uninterrupted.writes) {
    const bool is_save = write.after_update > 0 && reference.saves.made_by(write);
    if (is_save) reference.save_updates.push_back(write.after_update);
  }
  reference.clears_saves_away = clears_saves_away(reference);
}

}  // namespace derail::props::job
