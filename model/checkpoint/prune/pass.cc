#include "model/checkpoint/prune/pass.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <ranges>
#include <utility>

#include "model/checkpoint/eval_problems.h"
#include "model/checkpoint/prune/scoring.h"
#include "model/checkpoint/store/eval_file.h"
#include "model/checkpoint/store/snapshot.h"
#include "model/env/at_exit.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

/// From this many checkpoints on, a look at the manifests' names may save a full survey.
constexpr std::size_t kManyCheckpoints = 32;
constexpr std::size_t kHeadsPerHelper = 256;
constexpr std::size_t kRowLength = 128;
constexpr std::size_t kRowsPerHelper = 4;

/// Whether the pass of `writer` may remove it. Another's save may be alive until a later one has
/// committed.
bool is_abandoned(const Leftover& leftover, std::uint64_t writer,
                  const std::vector<CheckpointInfo>& complete) {
  const SaveId& save = leftover.save;
  if (leftover.kind != LeftoverKind::saving || save.writer == writer) return true;
  return !complete.empty() &&
         (save.sequence < complete.back().sequence || save == id_of(complete.back()));
}

std::set<Step> steps_of(const std::vector<CheckpointInfo>& checkpoints) {
  std::set<Step> steps;
  for (const CheckpointInfo& checkpoint : checkpoints) steps.insert(checkpoint.step);
  return steps;
}

bool takes_a_manifest(const Removal& removal) {
  return !removal.expired.empty() ||
         std::ranges::count(removal.leftovers, LeftoverKind::superseded, &Leftover::kind) > 0;
}

class Pass {
 public:
  Pass(const PassContext& context, PruneReport& report)
      : context_(context),
        report_(report),
        store_(context.parts.open_store(context.handle, context.model_dir)),
        pinned_(context.locks.begin_pass()) {}

  void run() {
    // First, so that a save which ends in between shows its keys.
    if (context_.kind == PassKind::managed) find_uploads();
    listing_ = store_->list();
    if (context_.kind == PassKind::managed && surely_idle()) return;
    look_into_all(context_.handle, *store_, listing_);
    FullSurvey full = survey_listing(context_.handle, *store_, listing_);
    report_.survey = std::move(full.survey);
    report_.verdicts = decide(context_.parts.counted(report_.survey));

    for (const SaveId& save : saves_without_keys()) {
      full.leftovers.push_back({LeftoverKind::saving, save});
    }
    Removal removal = plan(full.leftovers);
    if (context_.kind == PassKind::dry_run) {
      for (const CheckpointInfo& expired : removal.expired) report_.removed.push_back(expired.step);
      return;
    }
    if (!removal.expired.empty() && ranked_was_replaced()) {
      probe<"corner: a best checkpoint was saved again during the pass">();
      report_.warnings.emplace_back("a checkpoint changed meanwhile, so nothing was deleted");
      return;
    }
    if (removal.expired.empty() && removal.leftovers.empty()) return;
    make_durable(removal);
    if (takes_a_manifest(removal) && !advance_generation(context_.handle, context_.model_dir)) {
      report_.warnings.push_back(
          join_path(context_.model_dir, kGenerationName) +
          ": it cannot be written, so a reader beside this prune may miss the latest checkpoint");
    }
    if (retire(std::move(removal))) store_->erase();
  }

 private:
  /// A role or a server that cannot list them is no reason to keep expired checkpoints.
  void find_uploads() {
    try {
      uploads_ = list_save_uploads(context_.handle, context_.model_dir);
    } catch (const StorageError& error) {
      report_.warnings.push_back(
          fmt::format("the unfinished uploads of killed jobs stay, unless a lifecycle rule of the "
                      "bucket aborts them: {}",
                      error.what()));
    }
  }

  /// Those that only their uploads show, or their uploads and a fence.
  std::vector<SaveId> saves_without_keys() const {
    std::vector<SaveId> saves;
    for (const SaveId& save : uploads_ | std::views::keys) {
      if (!listing_.of(save.step).names.saves.contains(save)) saves.push_back(save);
    }
    return saves;
  }

  bool surely_idle() {
    if (!listing_.leftovers.empty() || listing_.hides_leftovers) return false;
    if (!saves_without_keys().empty()) return false;
    const std::size_t count = listing_.candidates.size();
    const std::int64_t most = context_.policy.keep_checkpoint_max;
    if (most == 0 || std::cmp_less_equal(count, most)) return true;
    if (count < kManyCheckpoints || more_than_can_stay()) return false;
    try {
      // If all stay when all are taken as complete, those that really are stay too.
      return std::ranges::all_of(decide(context_.parts.counted(assume_all_complete())),
                                 &Verdict::kept);
    } catch (const Error&) {
      // A manifest that was not read may show that a tear is dead.
      return false;
    }
  }

  using Saves = std::vector<std::pair<std::optional<SaveId>, Candidate*>>;

  /// A job numbers its saves in a row, and asking a file system for the names that follow the first
  /// costs a fifth of listing them. To miss a later save of a step can only keep more.
  void find_saves(RetryingStorage& handle, std::span<Saves::value_type> row) const {
    store_->look_into(handle, *row.front().second);
    std::optional<SaveId> next = row.front().second->names.latest();
    FileSystem* files = handle.storage().file_system();
    std::vector<std::optional<FileStatus>> found(row.size());
    if (next && files != nullptr) {
      std::vector<std::string> paths;
      for (auto& [save, candidate] : row) {
        save = SaveId{next->sequence++, candidate->step, next->writer};
        paths.push_back(join_path(candidate->name, manifest_name(*save)));
      }
      found = handle.retry([&] { return files->stat_each(context_.model_dir, paths); });
    }
    for (std::size_t index = 0; index < row.size(); ++index) {
      if (found[index] && found[index]->size_bytes > kFence.size()) continue;
      store_->look_into(handle, *row[index].second);
      row[index].first = row[index].second->names.latest();
    }
  }

  /// A recent checkpoint stays whatever its manifest says, and that can only void its results, so
  /// its name is enough. What awaits evaluation depends on all of them.
  Survey assume_all_complete() {
    Saves saves;
    for (Candidate& candidate : listing_.candidates) saves.emplace_back(std::nullopt, &candidate);
    const std::size_t rows =
        context_.policy.keep_awaiting_eval > 0 ? 0 : (saves.size() + kRowLength - 1) / kRowLength;
    context_.handle.share_out(rows, kRowsPerHelper, [&](RetryingStorage& own, std::size_t row) {
      find_saves(own, std::span(saves).subspan(row * kRowLength) | std::views::take(kRowLength));
    });
    std::ranges::sort(saves);

    const std::size_t old = saves.size() - context_.policy.keep_checkpoint_max;
    Survey assumed{std::vector<SurveyEntry>(saves.size(), {.state = EntryState::complete})};
    std::vector<std::size_t> unread;
    for (std::size_t index = 0; index < saves.size(); ++index) {
      const bool may_record_highest_step =
          std::cmp_less_equal(saves.size() - index, kLatestCommits);
      if (const auto& id = saves[index].first; id && index >= old && !may_record_highest_step) {
        assumed.entries[index].info = {
            .step = id->step, .sequence = id->sequence, .writer = id->writer};
      } else {
        unread.push_back(index);
      }
    }
    context_.handle.share_out(unread.size(), kHeadsPerHelper,
                              [&](RetryingStorage& own, std::size_t index) {
                                SurveyEntry& entry = assumed.entries[unread[index]];
                                Candidate& candidate = *saves[unread[index]].second;
                                store_->look_into(own, candidate);
                                const auto head = store_->read_head(own, candidate);
                                if (head) entry.info = *head;
                                if (!head) entry.state = EntryState::no_manifest;
                              });
    return assumed;
  }

  bool more_than_can_stay() const {
    const RetentionPolicy& policy = context_.policy;
    std::int64_t left = std::ranges::count_if(listing_.candidates, [&](const Candidate& candidate) {
      const bool periodic =
          policy.keep_every_steps > 0 && candidate.step % policy.keep_every_steps == 0;
      return !periodic && !pinned_.contains(candidate.step);
    });
    for (const std::int64_t places :
         {policy.keep_checkpoint_max, policy.keep_best, policy.keep_awaiting_eval}) {
      left -= std::min(left, places);
    }
    return left > 0;
  }

  std::vector<Verdict> decide(const std::vector<CheckpointInfo>& counted) {
    const RetentionPolicy& policy = context_.policy;
    std::vector<Score> ranking;
    if (policy.needs_eval_log()) {
      // After the manifests, so that it holds all that their marks speak of.
      log_ = context_.handle.retry(
          [&] { return read_eval_log(context_.handle.storage(), context_.model_dir); });
      check_tears(counted);
      if (policy.exporter_type == ExporterType::best) {
        ranking = context_.parts.ranking(counted, policy, log_);
      }
    }
    return give_verdicts(counted, policy, log_, pinned_, ranking);
  }

  void check_tears(const std::vector<CheckpointInfo>& counted) {
    if (context_.parts.eval_log_is_unsettled(log_, counted)) {
      probe<"prune: the eval file has a live tear">();
      if (const auto cause = why_not_json_lines(log_))
        throw Error(*cause + " Nothing was deleted.");
      throw Error(fmt::format(
          "{}: its last line is torn, and may be a write in progress, so nothing was deleted. "
          "Pruning goes on once another result or checkpoint follows.",
          log_.path));
    }
    if (auto warning = dead_tear_warning(log_)) {
      probe<"prune: the eval file has a dead tear">();
      if (std::ranges::count(report_.warnings, *warning) == 0) {
        report_.warnings.push_back(std::move(*warning));
      }
    }
  }

  Removal plan(const std::vector<Leftover>& leftovers) const {
    Removal removal{.uploads = uploads_};
    const std::vector<CheckpointInfo> complete = report_.survey.complete();
    for (const Verdict& verdict : report_.verdicts) {
      if (!verdict.kept()) removal.expired.push_back(verdict.checkpoint);
    }
    const std::set<Step> expired = steps_of(removal.expired);
    for (const Leftover& leftover : leftovers) {
      const bool part_of_expired =
          leftover.kind == LeftoverKind::superseded && expired.contains(leftover.save.step);
      if (part_of_expired || (context_.kind == PassKind::managed &&
                              is_abandoned(leftover, context_.writer, complete))) {
        removal.leftovers.push_back(leftover);
      }
    }
    return removal;
  }

  /// A survey is no snapshot. Saving a step again voids the result that put it above the others,
  /// and sends it to the back of those that await their eval.
  bool ranked_was_replaced() {
    return std::ranges::any_of(report_.verdicts, [&](const Verdict& verdict) {
      if (std::ranges::count(verdict.reasons, KeepReason::best) == 0 &&
          std::ranges::count(verdict.reasons, KeepReason::awaiting_eval) == 0) {
        return false;
      }
      const Step step = verdict.checkpoint.step;
      const auto now =
          store_->inspect(context_.handle, store_->look_up(checkpoint_name(step), step)).entry;
      return !now || id_of(now->info) != id_of(verdict.checkpoint);
    });
  }

  bool eval_file_has_changed() {
    const RetryingStorage& handle = context_.handle;
    return handle.retry([&] { return read_eval_text(handle.storage(), log_.path); }) != log_.text;
  }

  void make_durable(const Removal& removal) {
    FileSystem* files = context_.handle.storage().file_system();
    if (files != nullptr && !removal.expired.empty() && !log_.results.empty()) {
      const std::lock_guard lock(context_.locks.eval_file());
      // An fsync after one that failed proves nothing, so the lines are then written anew.
      const bool doubtful = context_.locks.eval_file_doubtful();
      if (doubtful && eval_file_has_changed()) {
        // The lines that it read must not come after newer ones.
        probe<"corner: a result came before a pass could restate the others">();
        throw Error(fmt::format("{}: it changed meanwhile, so nothing was deleted", log_.path));
      }
      if (doubtful) {
        probe<"prune: restating results after a failed fsync">();
        context_.locks.eval_file_doubtful() = false;
      }
      try {
        if (doubtful) {
          append_eval_lines(context_.handle, context_.model_dir,
                            restate_results(log_, report_.survey.complete()));
        } else {
          context_.handle.retry([&] { files->sync(log_.path); });
        }
      } catch (const Error&) {
        context_.locks.eval_file_doubtful() = true;
        throw;
      }
    }
    store_->make_durable();
  }

  /// Returns false if pins and saves left it nothing to do.
  bool retire(Removal removal) {
    std::set<Step> wanted = steps_of(removal.expired);
    for (const Leftover& leftover : removal.leftovers) {
      if (!leftover.is_bin()) wanted.insert(leftover.save.step);
    }
    const std::set<Step> claimed = context_.locks.claim(wanted, context_.parts.step_is_free);
    const AtExit release([&] { context_.locks.release_claims(); });
    std::erase_if(removal.expired,
                  [&](const CheckpointInfo& expired) { return !claimed.contains(expired.step); });
    std::erase_if(removal.leftovers, [&](const Leftover& leftover) {
      return !leftover.is_bin() && !claimed.contains(leftover.save.step);
    });
    if (removal.expired.empty() && removal.leftovers.empty()) return false;
    store_->retire(listing_, removal, report_.removed);
    return true;
  }

  const PassContext& context_;
  PruneReport& report_;
  std::unique_ptr<CheckpointStore> store_;
  std::set<Step> pinned_;
  SaveUploads uploads_;
  Listing listing_;
  EvalLog log_;
};

}  // namespace

PruneReport run_pass(const PassContext& context) {
  PruneReport report;
  try {
    Pass(context, report).run();
  } catch (const Error& error) {
    report.error = error.what();
  }
  return report;
}

}  // namespace derail
