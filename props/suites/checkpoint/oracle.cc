#include "props/suites/checkpoint/oracle.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "model/env/probe.h"

namespace derail::props {
namespace {

std::string metric_of(const RetentionPolicy& policy, const EvalFile& evals) {
  if (!policy.best_exporter_metric.empty()) return policy.best_exporter_metric;
  std::set<std::string> names;
  for (const EvalRecord& record : evals.records) {
    for (const auto& metric : record.metrics) names.insert(metric.first);
  }
  return names.size() == 1 ? *names.begin() : "auc";
}

Answer is_void(const EvalRecord& record, const Commit& commit, const EvalFile& evals) {
  if (commit.again == Answer::no) return Answer::no;
  if (evals.overwritten > commit.began) return Answer::either;
  if (record.begun > commit.appeared) return Answer::no;
  return record.written < commit.began ? commit.again : Answer::either;
}

struct Standing {
  /// Larger is better, and NaN is none.
  double score = NAN;
  std::size_t first_listed = 0;
  bool certain = true;
};

Standing standing_of(const Oracle& oracle, const Commit& commit, const std::string& metric) {
  Standing standing;
  for (const EvalRecord& record : oracle.evals.records) {
    if (record.step != commit.step || !record.metrics.contains(metric)) continue;
    const Answer voided = is_void(record, commit, oracle.evals);
    if (voided == Answer::yes) continue;
    standing.certain &= voided == Answer::no;
    standing.score =
        record.metrics.at(metric) * (oracle.policy.metric_larger_is_better.value_or(true) ? 1 : -1);
    if (standing.first_listed == 0) standing.first_listed = record.end;
  }
  return standing;
}

Answer awaits_eval(const Oracle& oracle, const Commit& commit) {
  if (oracle.policy.keep_awaiting_eval == 0) return Answer::no;
  // "After the last evaluated one" is plain only while steps and results both go forward.
  const auto& records = oracle.evals.records;
  if (!std::ranges::is_sorted(records, {}, &EvalRecord::step)) return Answer::either;
  const Step evaluated = records.empty() ? -1 : records.back().step;
  std::int64_t ahead = 0;
  std::int64_t perhaps_ahead = 0;
  for (const Commit& other : oracle.commits) {
    if (other.again != Answer::no) return Answer::either;
    // Also backwards: a save below a step that has a result, though its own save failed.
    if (other.step < evaluated &&
        (other.appeared > records.back().begun || other.step < other.highest_evaluated)) {
      probe<"corner: a save lies below the last result">();
      return Answer::either;
    }
    if (other.step < commit.step && !surely_before(other, commit)) return Answer::either;
    ahead += other.step > evaluated && other.step < commit.step;
    perhaps_ahead += other.step > commit.step && !surely_before(commit, other);
  }
  const std::int64_t places = oracle.policy.keep_awaiting_eval - ahead;
  if (commit.step <= evaluated || places <= 0) return Answer::no;
  if (perhaps_ahead < places) return Answer::yes;
  probe<"corner: saves that overlap compete to await their eval">();
  return Answer::either;
}

}  // namespace

bool surely_before(const Commit& first, const Commit& second) {
  // A job's next save may be called while its asynchronous one is still in flight.
  return first.appeared < second.began ||
         (first.job == second.job && first.save < second.save && first.appeared < second.appeared);
}

Answer Oracle::is_recent(const Commit& commit) const {
  if (policy.keep_checkpoint_max == 0) return Answer::yes;
  if (policy.keep_every_steps > 0 && commit.step % policy.keep_every_steps == 0) return Answer::yes;
  std::int64_t surely_later = 0;
  std::int64_t later = 0;
  for (const Commit& other : commits) {
    surely_later += surely_before(commit, other);
    later += commit.name < other.name;
  }
  if (later < policy.keep_checkpoint_max) return Answer::yes;
  return surely_later < policy.keep_checkpoint_max ? Answer::either : Answer::no;
}

Answer Oracle::is_best(const Commit& commit, std::int64_t count) const {
  const std::string metric = metric_of(policy, evals);
  const Standing own = standing_of(*this, commit, metric);
  if (!own.certain) return Answer::either;
  if (std::isnan(own.score)) return Answer::no;
  std::int64_t better = 0;
  std::int64_t uncertain = 0;
  for (const Commit& other : commits) {
    const Standing rival = standing_of(*this, other, metric);
    const bool is_open = ignores_order && rival.score == own.score && other.step != commit.step;
    uncertain += !rival.certain || is_open;
    if (is_open) continue;
    better += rival.certain && (rival.score > own.score || (rival.score == own.score &&
                                                            rival.first_listed < own.first_listed));
  }
  if (better + uncertain < count) return Answer::yes;
  return better < count ? Answer::either : Answer::no;
}

Answer Oracle::is_kept_as_best(const Commit& commit) const {
  return policy.exporter_type == ExporterType::best ? is_best(commit, policy.keep_best)
                                                    : Answer::no;
}

Answer Oracle::is_kept_for_evals(const Commit& commit) const {
  return std::max(is_kept_as_best(commit), awaits_eval(*this, commit));
}

Answer Oracle::is_kept(const Commit& commit) const {
  return std::max(is_recent(commit), is_kept_for_evals(commit));
}

Excuse Oracle::doubt_about(const Commit& commit) const {
  if (is_kept_as_best(commit) == Answer::either) return Excuse::either_best;
  return is_kept_for_evals(commit) == Answer::either ? Excuse::either_awaiting_eval
                                                     : Excuse::either_tear;
}

Answer Oracle::is_unsure() const {
  if (!reads_evals()) return Answer::no;
  if (policy.exporter_type == ExporterType::best && lacks_metric()) return Answer::yes;
  if (!evals.torn_since) return Answer::no;
  Answer live = evals.rewritten > 0 ? Answer::either : Answer::yes;
  for (const Commit& commit : commits) {
    if (commit.began > *evals.torn_since) return Answer::no;
    if (commit.appeared > *evals.torn_since) live = Answer::either;
  }
  return live;
}

bool Oracle::surely_voids(const EvalRecord& record) const {
  const auto commit = std::ranges::find(commits, record.step, &Commit::step);
  return commit != commits.end() && is_void(record, *commit, evals) == Answer::yes;
}

bool Oracle::lacks_metric() const {
  const std::string metric = metric_of(policy, evals);
  return !evals.records.empty() && std::ranges::none_of(evals.records, [&](const auto& record) {
    return record.metrics.contains(metric);
  });
}

bool Oracle::reads_evals() const {
  return policy.keep_checkpoint_max > 0 &&
         (policy.exporter_type == ExporterType::best || policy.keep_awaiting_eval > 0);
}

}  // namespace derail::props
