#pragma once

// What the HTML and JUnit reports show, for any command.

#include <string>
#include <vector>

#include "props/harness/run.h"
#include "sim/trace.h"

namespace derail::props {

struct ReportCase {
  /// A suite, or a command.
  std::string group;
  std::string name;
  bool failed = false;
  /// One line on what went wrong.
  std::string headline;
  std::vector<std::string> story;
  /// The rest is for the HTML page only.
  std::vector<sim::Event> events;
  std::vector<UpdateCounts> updates;
};

/// One self-contained page.
std::string html_report(const std::string& title, const std::vector<ReportCase>& cases);
std::string junit_report(const std::string& title, const std::vector<ReportCase>& cases);

}  // namespace derail::props
