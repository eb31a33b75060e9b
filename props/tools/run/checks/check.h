#pragma once

// A check of `derail run`. Each has a folder here, and a line in all_checks.cc.

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "props/findings/chart.h"
#include "props/findings/report.h"
#include "props/harness/tally.h"
#include "props/tools/run/checks/cases.h"
#include "props/tools/run/difference.h"
#include "props/tools/run/resume_point.h"
#include "sim/job/job.h"

namespace derail::props::job {

/// What a search is planned from.
struct SearchSetup {
  const JobSpec& job;
  const Reference& reference;
  std::uint64_t seed = 1;
  bool loses_power = false;
};

struct CheckPlan {
  /// Each list has its likeliest to fail first. The lists of all checks take turns.
  std::vector<Cases> lists;
  /// Draws a further case, whose schedule is then drawn for it. Null if there are no more.
  std::function<Case(sim::SplitMix&)> draw;
  /// Its place among the checks, for planned cases and for drawn ones. The runs that a seed stands
  /// for depend on these, so a new check keeps the default, and goes last.
  int turn = INT32_MAX;
  int turn_to_draw = INT32_MAX;
};

/// How a check has the ranks observed in those runs that it judges itself.
struct Watch {
  /// The workload of such a run has this key, set to true. Empty for a check that has no such run.
  std::string_view key;
  sim::job::Observation observation;
  int most_jobs = kMaxJobsInRun;
  /// As PlayOptions::reads_files.
  bool reads_files = false;
};

struct PlayedRun {
  const JobSpec& job;
  const Reference& reference;
  std::span<const PlayedJob> jobs;
  std::span<const sim::Event> events;
  /// As JobRunner::play_form.
  std::function<JobLog(const JobForm&, const sim::job::Observation&)> play_form;
};

struct Judgement {
  /// The earliest first.
  std::vector<Difference> findings;
  /// Reaches Check::report, and Check::drawing.
  Json measured;
  /// For the page: with each finding, or else once for the check.
  std::vector<Chart> charts;
};

/// What the runs of one check have come to.
struct CheckTally {
  std::uint64_t runs = 0;
  std::uint64_t planned_runs = 0;
  /// By Case::kind.
  Counts kinds;
  std::set<std::string> causes;
  /// The latest Judgement::measured.
  Json measured;
  /// Those of all its runs, in no order.
  Json all_measured = Json::array();
  /// The Judgement::charts of its earliest run that has any, and the number of that run.
  std::vector<Json> charts;
  std::uint64_t charted_run = UINT64_MAX;
};

/// An entry of the JSON's `checks`, and what else a check adds to the report.
struct CheckReport {
  std::string name;
  /// What it tried, as "3 kills and 1 error".
  std::string summary;
  /// Empty if it ran, and could have found something.
  std::string why_not_run;
  CheckTally tally;
  std::uint64_t planned = 0;
  bool is_not_applicable = false;
  /// Why finding nothing is no pass, though the check ran. Empty if it is one.
  std::string no_verdict;
  std::vector<Gap> gaps;
  /// Paragraphs for the text, and keys for the JSON.
  std::string text;
  Json json = Json::object();
};

/// Stateless.
class Check {
 public:
  virtual ~Check() = default;

  virtual std::string_view name() const = 0;
  /// Each cause is listed by one check, though the runs of others may show it too.
  virtual std::vector<const Cause*> causes() const = 0;
  /// Whether `job` has an option that asks for it, whatever --only says.
  virtual bool is_implied_by(const JobSpec& /*job*/) const { return false; }
  /// The option without which it has nothing to do, and is no part of the report; or empty.
  virtual std::string_view needed_option() const { return {}; }
  bool lacks_option(const JobSpec& job) const {
    return !needed_option().empty() && !is_implied_by(job);
  }

  /// These two are asked only if the uninterrupted job works and makes updates.
  virtual Obstacle obstacle(const SearchSetup& /*setup*/) const { return {}; }
  virtual CheckPlan plan(const SearchSetup& setup) const = 0;

  virtual Watch watch(const JobSpec& /*job*/) const { return {}; }
  /// For a run that has the key of its watch. By default, and for any other run, the jobs are
  /// compared with the uninterrupted one. Throws UsageError if the run shows nothing.
  virtual Judgement judge(const PlayedRun& run) const;

  /// Amends `report`, which has what the tally says. It is called also if the check made no run. By
  /// default there is no verdict for a job whose runs cannot be compared.
  virtual void report(const SearchSetup& setup, CheckReport& report) const;
  /// A JavaScript function that makes an element of the page from Judgement::measured, if any.
  virtual std::string_view drawing() const { return {}; }

  /// As ReportCase::figures.
  Json figures_of(const Json& measured) const;

 protected:
  /// Throws UsageError unless the job has finished, in the way that `how` says it was run.
  void require_finished(const JobLog& log, std::string_view how) const;
};

/// In the order of the report.
const std::vector<const Check*>& all_checks();
std::vector<const Cause*> all_causes();

}  // namespace derail::props::job
