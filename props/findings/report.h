#pragma once

// What a command has found, and what it has and has not tested. Exit 0 is a claim, so the text, the
// JSON, JUnit and HTML are all made from this one account.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/findings/cases.h"

namespace derail::props {

/// Whether a baseline has a finding.
enum class Cover : std::uint8_t { none, at_its_place, anywhere };

struct Finding {
  /// Public, as "file-not-synced".
  std::string cause;
  /// What tells it from others of its cause, as "at train.py load". It may be empty.
  std::string place;
  /// How it showed, as "resume check, run 4".
  std::string context;
  /// Its story ends with the command that repeats it. The verdict is not read.
  ReportCase shown;
  /// Its entry in the JSON, but for `known` and `fails`.
  Json json = Json::object();
  /// What a baseline would hold to accept it.
  Json baseline_entry;
  /// False for what is worth telling, and is no reason to fail.
  bool is_fault = true;
  Cover cover = Cover::none;

  bool is_known() const { return cover != Cover::none; }
  bool fails() const { return is_fault && !is_known(); }
};

/// Findings that are told together: the first in full, and the others in a line each.
struct Family {
  /// Indices of findings, the plainest first.
  std::vector<std::size_t> members;
  /// The heading that it comes under, if any.
  std::string section;
};

/// Something that a command did not test.
struct Gap {
  /// As ReportCase's.
  std::string group;
  /// Short, and the same from run to run.
  std::string name;
  /// One sentence that needs neither of the others.
  std::string sentence;
};

struct Report {
  /// As "run".
  std::string command;
  /// Of the page, and of JUnit's suite.
  std::string title;
  /// One line on what was tested, for the page and for JUnit. It may be empty.
  std::string subject;
  /// For the page alone: what was run, and the charts (chart.h) that belong to no finding.
  std::vector<Fact> facts;
  std::vector<Json> charts;

  std::vector<Finding> findings;
  /// If there are none, each finding is one.
  std::vector<Family> families;
  /// The entries of the baseline that match no finding. Nothing for a command that takes none.
  std::optional<std::vector<std::string>> not_seen;

  /// A sentence each.
  std::vector<std::string> tested;
  std::vector<Gap> gaps;
  /// What was tried and found nothing.
  std::vector<ReportCase> held;
  /// Why finding nothing would be no pass. Empty if it would be one.
  std::string no_verdict;

  /// The command's own text: before the findings, after them, and after "Not tested".
  std::string opening, details, closing;
  /// The command's own keys, and the one that lists the findings.
  Json json = Json::object();
  std::string findings_key = "violations";

  bool fails() const;
  /// As they are told: a member that fails comes before one that does not, since it is the news.
  std::vector<Family> told_families() const;
};

Json json_of(const Report& report);
std::vector<ReportCase> cases_of(const Report& report);
Overview overview_of(const Report& report);

}  // namespace derail::props
