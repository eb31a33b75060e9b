#pragma once

// What the HTML and JUnit reports show, for any command.

#include <cstdint>
#include <string>
#include <vector>

#include "props/harness/run.h"
#include "sim/trace.h"

namespace derail::props {

struct ReportCase {
  enum class Verdict : std::uint8_t {
    passed,
    partial,  ///< It held, but a limit of the user's cut its runs short.
    failed,
    error,    ///< It was not tried, or not to the end, so it neither passed nor failed.
    skipped,  ///< It was left out, and the verdict on the rest stands.
  };

  /// A suite, a check or a command.
  std::string group;
  std::string name;
  Verdict verdict = Verdict::passed;
  /// One line on what went wrong.
  std::string headline;
  std::vector<std::string> story;
  /// The rest is for the HTML page only.
  std::vector<sim::Event> events;
  std::vector<UpdateCounts> updates;
  /// May have a `comparison`, whose rows each have a `label` and the cells `uninterrupted` and
  /// `actual`; a `picture`, whose `script` is a JavaScript function that makes an element of its
  /// `data`; and the lists `charts` (chart.h), `sources` and `outputs` (listing.h).
  Json figures;
};

/// The case that says why a command has no verdict.
ReportCase could_not_run_case(const std::string& group, const std::string& cause);

/// Such as "Ranks" and "2".
struct Fact {
  std::string name;
  std::string value;
};

/// What a page has above and below the list of its cases. Each is as Report's.
struct Overview {
  /// Otherwise the page opens on the first failure.
  bool comes_first = false;
  std::string subject;
  std::vector<Fact> facts;
  std::vector<std::string> tested, not_tested;
  std::vector<Json> charts;
};

/// One self-contained page.
std::string html_report(const std::string& title, const std::vector<ReportCase>& cases,
                        const Overview& overview = {});
std::string junit_report(const std::string& title, const std::vector<ReportCase>& cases,
                         const std::string& subject = {});

}  // namespace derail::props
