#pragma once

// What a search of `derail check` has covered, and what it has not.

#include <optional>
#include <string>
#include <vector>

#include "props/cli/verdict.h"
#include "props/harness/search.h"

namespace derail::cli {

struct CheckCoverage {
  const props::SearchOptions& options;
  const props::SearchResult& found;
  /// With no --suite, all are meant.
  bool all_suites = true;
  /// Of an exhaustive search.
  std::optional<props::ExhaustiveBounds> bounds;
  /// The path of --config, or empty.
  std::string config_file;

  /// Every count, by name.
  Json json() const;
  std::string counters_text() const;

  /// The summary, a sentence each.
  std::vector<std::string> tested() const;
  std::vector<Gap> gaps() const;
  /// Why finding nothing is no pass, if it is none.
  std::optional<std::string> why_no_pass() const;
};

}  // namespace derail::cli
