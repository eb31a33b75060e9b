#pragma once

// What `derail run` did and did not test.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "props/cli/verdict.h"
#include "props/tools/run/search.h"

namespace derail::cli {

struct RunCoverage {
  const props::job::Reference& reference;
  const props::job::Plan& plan;
  const std::set<props::job::Check>& asked;
  const props::job::JobSearchResult& found;
  bool has_other_form = false;

  std::uint64_t runs() const;
  /// The JSON's `checks`.
  Json checks_json() const;
  std::vector<std::string> tested() const;
  std::vector<Gap> gaps() const;
  /// One for each check that ran and found nothing.
  std::vector<props::ReportCase> held_cases() const;
  std::optional<std::string> why_no_pass() const;
  /// Whether some planned runs were not made.
  bool is_partial() const { return planned_runs() < plan.planned().size(); }
  /// For the last line: "; partial: 2 of 41 planned runs; not applicable: schedule". It may be
  /// empty.
  std::string reservations() const;

 private:
  /// Null if the check made no run, or none that could tell anything.
  const props::job::CheckTally* tally_of(props::job::Check check) const;
  std::string why_not_run(props::job::Check check) const;
  std::string summary_of(props::job::Check check) const;
  /// Empty if the two forms of --same-as were compared.
  std::string why_forms_not_compared() const;
  Json same_as_json() const;
  std::uint64_t planned_runs() const;
  bool is_not_applicable(props::job::Check check) const;
  std::uint64_t planned_for(props::job::Check check) const;
};

}  // namespace derail::cli
