#include "model/checkpoint/foreign/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "model/checkpoint/eval_problems.h"
#include "model/checkpoint/foreign/kinds.h"
#include "model/checkpoint/foreign/links.h"
#include "model/checkpoint/foreign/results.h"
#include "model/checkpoint/foreign/verify.h"
#include "model/env/files.h"
#include "model/env/probe.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// More than the clocks of two machines should differ.
constexpr std::int64_t kClearlyLaterNs = 60'000'000'000;

/// Oldest first.
using Series = std::vector<Item*>;

std::vector<Series> group_into_series(Inventory& inventory, Trust trust) {
  std::map<std::pair<Origin, std::string>, Series> groups;
  for (Item& item : inventory.items) {
    if (trust != Trust::names && item.is_complete()) {
      groups[{item.layout, item.series()}].push_back(&item);
    } else if (trust == Trust::names && item.is_well_named() && item.info.step >= 0) {
      groups[{Origin::derail, item.series()}].push_back(&item);
    }
  }
  std::vector<Series> all;
  for (auto& [key, series] : groups) {
    if (trust != Trust::names) {
      std::ranges::stable_sort(series, {}, [](const Item* item) {
        return std::pair(item->info.sequence, item->info.writer);
      });
    }
    all.push_back(std::move(series));
  }
  return all;
}

std::vector<CheckpointInfo> infos_of(const Series& series) {
  std::vector<CheckpointInfo> infos;
  for (const Item* item : series) infos.push_back(item->info);
  return infos;
}

bool takes_a_place(KeepReason reason) { return reason != KeepReason::periodic; }

/// The Trainer goes by the directory's time. A file that is written over leaves that as it was.
struct Written {
  std::int64_t directory_ns = 0;
  std::int64_t files_ns = 0;

  bool is_clearly_after(const Written& other) const {
    return directory_ns - other.directory_ns > kClearlyLaterNs ||
           files_ns - other.files_ns > kClearlyLaterNs;
  }
};

Written time_of(Storage& storage, const Folder& folder) {
  Written written;
  for (const auto& [name, file] : folder.files) {
    written.files_ns = std::max(written.files_ns, file.modified_ns);
  }
  const std::string path = storage.file_system() != nullptr || folder.files.empty()
                               ? folder.path
                               : folder.path_of(folder.files.begin()->first);
  if (const auto status = storage.stat(path)) written.directory_ns = status->modified_ns;
  return written;
}

class Planner {
 public:
  Planner(const Env& env, const RetentionPolicy& policy, Trust trust, Plan& plan)
      : env_(env), storage_(env.open_storage()), policy_(policy), trust_(trust), plan_(plan) {}

  void plan() {
    std::vector<Series> all = group_into_series(plan_.inventory, trust_);
    read_log(all);
    for (Series& series : all) {
      if (trust_ != Trust::names) drop_lacking(series);
      do {
        decide(series);
      } while (trust_ == Trust::contents && plan_.error.empty() && drop_damaged(series));
    }
    if (wants_best()) require_results(all);
    for (const Series& series : all) {
      if (!series.empty()) keep_what_tools_need(series);
    }
    for (const Pointer& pointer : plan_.inventory.pointers) {
      for (const Item& item : plan_.inventory.items) {
        if (pointer.names(item)) keep(item.name, fmt::format("named by {}", pointer.file));
      }
    }
    keep_what_links_need();
  }

 private:
  bool wants_best() const { return policy_.exporter_type == ExporterType::best; }

  void doubt(std::string cause) {
    if (plan_.error.empty()) plan_.error = std::move(cause);
  }

  void keep(const std::string& name, std::string reason) {
    const auto found = plan_.decisions.find(name);
    if (found == plan_.decisions.end()) return;
    std::vector<std::string>& reasons = found->second.kept_because;
    if (std::ranges::count(reasons, reason) == 0) reasons.push_back(std::move(reason));
  }

  bool any_expires(const Series& series) const {
    return std::ranges::any_of(series, [&](const Item* item) { return plan_.expires(*item); });
  }

  void read_log(const std::vector<Series>& all) {
    results_ = read_results(*storage_, plan_.inventory, policy_.best_exporter_metric);
    policy_.best_exporter_metric = results_.metric;
    const EvalLog& log = results_.log;
    if (const auto cause = why_not_json_lines(log)) {
      if (policy_.needs_eval_log() || wants_best()) doubt(*cause + " Nothing is removed.");
      results_.log = {.path = log.path};
      return;
    }
    std::vector<CheckpointInfo> counted;
    for (const Series& series : all) std::ranges::copy(infos_of(series), back_inserter(counted));
    if (policy_.needs_eval_log() && log.has_live_tear(counted)) {
      doubt(
          fmt::format("{}: its last line is torn, and may be a write in progress, so "
                      "nothing is removed. Finish or delete that line.",
                      log.path));
    } else if (const auto warning = dead_tear_warning(log); warning && policy_.needs_eval_log()) {
      plan_.warnings.push_back(*warning);
    }
    try {
      if (!log.results.empty()) plan_.metric = choose_metric(log, policy_.best_exporter_metric);
    } catch (const UsageError&) {
      // Several metrics, and none asked for: there is just none to show.
      if (wants_best() && results_.unreadable.empty()) throw;
      if (wants_best()) results_.log = {.path = log.path};
    }
  }

  void decide(const Series& series) {
    const std::vector<CheckpointInfo> infos = infos_of(series);
    std::map<Step, double> scores;
    if (!plan_.metric.empty()) {
      for (const Score& score : scores_of(infos, results_.log, plan_.metric)) {
        scores[score.step] = score.value;
      }
    }
    const std::vector<Verdict> verdicts = decide_retention(infos, policy_, results_.log);
    for (std::size_t index = 0; index < series.size(); ++index) {
      Decision& decision = plan_.decisions[series[index]->name] = {};
      for (const KeepReason reason : verdicts[index].reasons) {
        decision.kept_because.emplace_back(to_string(reason));
        decision.is_relied_on |= takes_a_place(reason);
      }
      if (scores.contains(infos[index].step)) decision.score = scores[infos[index].step];
    }
    if (trust_ == Trust::names) return;
    for (const UnevenKind& kind : uneven_kinds(series)) keep_holders(series, kind);
    for (const Item* item : series | std::views::reverse) {
      if (!item->contents.has_optimizer) continue;
      if (plan_.expires(*item)) keep(item->name, "the last with optimizer state");
      plan_.decisions[item->name].is_relied_on = true;
      break;
    }
  }

  /// Takes out those that lack a kind of file which their siblings have.
  static void drop_lacking(Series& series) {
    for (const UnevenKind& kind : uneven_kinds(series)) {
      for (const std::size_t index : kind.lackers) {
        Item& item = *series[index];
        if (!item.is_complete()) continue;
        item.condition = Condition::incomplete;
        item.problem =
            fmt::format("{} has no file like {}{}, though {} has one", item.info.path,
                        shortened(kind.example, 200), kind.has_bytes ? " that is not empty" : "",
                        series[kind.holders.back()]->name);
      }
    }
    std::erase_if(series, [](const Item* item) { return !item->is_complete(); });
  }

  /// The many that lack it may all be unfinished, so none of them takes the place of a holder.
  void keep_holders(const Series& series, const UnevenKind& kind) {
    Series holders;
    for (const std::size_t index : kind.holders) holders.push_back(series[index]);
    const std::vector<Verdict> verdicts =
        decide_retention(infos_of(holders), policy_, results_.log);
    const bool best_is_unknown =
        wants_best() && std::ranges::none_of(verdicts, [](const Verdict& verdict) {
          return std::ranges::count(verdict.reasons, KeepReason::best) > 0;
        });
    for (std::size_t index = 0; index < holders.size(); ++index) {
      const std::vector<KeepReason>& reasons = verdicts[index].reasons;
      const Item& item = *holders[index];
      plan_.decisions.at(item.name).is_relied_on |= std::ranges::any_of(reasons, takes_a_place);
      if (plan_.expires(item) && (!reasons.empty() || best_is_unknown)) {
        keep(item.name, fmt::format("others have no file like {}", shortened(kind.example)));
      }
    }
  }

  /// Reads those that others would go for. Returns true as soon as it has taken one out.
  bool drop_damaged(Series& series) {
    if (!any_expires(series)) return false;
    for (Item* item : series | std::views::reverse) {
      if (!plan_.decisions.at(item->name).is_relied_on || !read_.insert(item).second) continue;
      const Verified verified = verify_item(env_, *item, CheckDepth::values);
      if (verified.soundness == Soundness::whole) continue;
      if (verified.soundness != Soundness::damaged) {
        doubt(fmt::format("{} could not be read, so nothing is removed: {}", item->info.path,
                          verified.soundness == Soundness::gone ? "it went meanwhile"
                                                                : verified.checks.problems.at(0)));
        return false;
      }
      probe<"ckpt prune: a checksum shows a kept checkpoint to be damaged">();
      item->condition = Condition::damaged;
      item->problem = verified.checks.problems.at(0);
      plan_.decisions.erase(item->name);
      std::erase(series, item);
      return true;
    }
    return false;
  }

  /// The manager takes the latest for the best, since results may yet come. Someone who asks for
  /// the best by name, once, would lose it.
  void require_results(const std::vector<Series>& all) {
    const std::string metric = shortened(results_.metric);
    std::vector<const Series*> unscored;
    for (const Series& series : all) {
      bool is_scored = false;
      for (const Item* item : series) {
        const std::optional<double>& score = plan_.decisions.at(item->name).score;
        is_scored |= score && !std::isnan(*score);
        const auto place = results_.unreadable.find(item->info.step);
        if (score || place == results_.unreadable.end()) continue;
        doubt(
            fmt::format("{}: \"{}\" is nested or is not a number, so nothing is removed. Write it "
                        "as {{\"global_step\": 10, \"{}\": 0.5}}.",
                        place->second, metric, metric));
      }
      if (!is_scored) unscored.push_back(&series);
    }
    if (unscored.size() == all.size()) {
      const std::string cause =
          results_.absence.empty()
              ? fmt::format("{} has no number for the step of any complete checkpoint",
                            results_.log.path)
              : results_.absence;
      doubt(
          fmt::format("the best by \"{}\" is not known, so nothing is removed: {}", metric, cause));
      return;
    }
    for (const Series* series : unscored) {
      for (const Item* item : *series) {
        if (plan_.expires(*item)) keep(item->name, "its series has no results");
      }
    }
  }

  void keep_what_tools_need(const Series& series) {
    const Item& newest = *series.back();
    keep_best_named_by(newest);
    for (const Item& item : plan_.inventory.items) {
      // A newer one that is damaged may still know best.
      const bool is_newer = item.layout == newest.layout && item.info.step > newest.info.step;
      if (is_newer && !item.is_complete()) keep_best_named_by(item);
    }
    if (trust_ == Trust::names) {
      keep_for_names(series);
    } else if (newest.layout != Origin::derail && any_expires(series)) {
      keep_written_later(series);
    }
    for (const Item* item : series) {
      if (!plan_.expires(*item)) continue;
      const Folder folder = files_of(*storage_, *item);
      if (nested_checkpoint(folder, item->layout)) keep(item->name, "it has checkpoints in it");
    }
  }

  void keep_best_named_by(const Item& item) {
    for (const std::string& path : item.contents.best) {
      keep(base_name(path), "the Trainer's best");
    }
  }

  void keep_for_names(const Series& series) {
    const Item* committed_last = nullptr;
    const Item* last_complete = nullptr;
    for (const Item* item : series) {
      if (!item->is_complete()) continue;
      last_complete = item;
      if (item->layout != Origin::derail) continue;
      if (committed_last == nullptr ||
          std::pair(item->info.sequence, item->info.writer) >=
              std::pair(committed_last->info.sequence, committed_last->info.writer)) {
        committed_last = item;
      }
    }
    if (committed_last != nullptr) keep(committed_last->name, "committed last");
    if (last_complete != nullptr) keep_best_named_by(*last_complete);
  }

  /// After a rerun in the same directory, the live run has the low steps.
  void keep_written_later(const Series& series) {
    const Item& highest = *series.back();
    const Written reference = time_of(*storage_, highest.folder);
    const Item* last = nullptr;
    for (const Item* item : series) {
      if (item == &highest || !time_of(*storage_, item->folder).is_clearly_after(reference))
        continue;
      last = item;
      if (!plan_.expires(*item)) continue;
      keep(item->name, "written later");
      plan_.warnings.push_back(fmt::format(
          "{} stays: it was written over a minute after {}, which may be of an earlier run",
          item->name, highest.name));
    }
    if (last != nullptr) keep_best_named_by(*last);
  }

  void keep_what_links_need() {
    std::set<std::string> doomed;
    for (const Item& item : plan_.inventory.items) {
      if (plan_.expires(item)) doomed.insert(item.name);
    }
    FileSystem* system = storage_->file_system();
    if (system == nullptr || doomed.empty()) return;
    for (const auto& [name, link] : needed_by_links(*system, plan_.inventory.directory, doomed)) {
      keep(name, fmt::format("{} links to it", shortened(link)));
    }
  }

  const Env& env_;
  std::unique_ptr<Storage> storage_;
  /// With the metric under the name that the log gives it.
  RetentionPolicy policy_;
  Trust trust_;
  Plan& plan_;
  DirectoryResults results_;
  std::set<const Item*> read_;
};

}  // namespace

bool Plan::expires(const Item& item) const {
  const auto found = decisions.find(item.name);
  return found != decisions.end() && found->second.kept_because.empty();
}

Plan plan_retention(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                    Trust trust) {
  policy.validate();
  Plan plan{take_inventory(env, directory)};
  Planner(env, policy, trust, plan).plan();
  return plan;
}

}  // namespace derail
