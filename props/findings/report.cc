#include "props/findings/report.h"

#include <algorithm>

namespace derail::props {

bool Report::fails() const { return std::ranges::any_of(findings, &Finding::fails); }

std::vector<Family> Report::told_families() const {
  std::vector<Family> told = families;
  for (std::size_t i = 0; families.empty() && i < findings.size(); ++i) told.push_back({{i}});
  for (Family& family : told) {
    std::ranges::stable_partition(family.members, [&](auto i) { return findings[i].fails(); });
  }
  return told;
}

Json json_of(const Report& report) {
  Json json = report.json;
  Json& findings = json[report.findings_key] = Json::array();
  for (const Finding& finding : report.findings) {
    findings.emplace_back(finding.json)
        .update({{"known", finding.is_known()}, {"fails", finding.fails()}});
  }
  if (report.not_seen) json["not_seen"] = *report.not_seen;
  json["not_tested"] = Json::array();
  for (const Gap& gap : report.gaps) json["not_tested"].push_back(gap.sentence);
  return json;
}

ReportCase could_not_run_case(const std::string& group, const std::string& cause) {
  return {group, "could not run", ReportCase::Verdict::error, cause};
}

std::vector<ReportCase> cases_of(const Report& report) {
  using enum ReportCase::Verdict;
  std::vector<ReportCase> cases;
  for (const Family& family : report.told_families()) {
    for (const std::size_t index : family.members) {
      const Finding& finding = report.findings[index];
      cases.emplace_back(finding.shown).verdict = finding.fails()      ? failed
                                                  : finding.is_known() ? skipped
                                                                       : passed;
    }
  }
  cases.insert(cases.end(), report.held.begin(), report.held.end());
  for (const Gap& gap : report.gaps) cases.push_back({gap.group, gap.name, skipped, gap.sentence});
  if (!report.no_verdict.empty()) {
    cases.push_back(could_not_run_case(report.command, report.no_verdict));
  }
  return cases;
}

Overview overview_of(const Report& report) {
  Overview overview{.subject = report.subject,
                    .facts = report.facts,
                    .tested = report.tested,
                    .charts = report.charts};
  if (!report.closing.empty()) overview.facts.push_back({"Result", report.closing});
  for (const Gap& gap : report.gaps) overview.not_tested.push_back(gap.sentence);
  return overview;
}

}  // namespace derail::props
