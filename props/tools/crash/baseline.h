#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/tools/crash/finding.h"

namespace derail::props::crash {

/// Findings that the user has seen, and that no longer fail a run.
class Baseline {
 public:
  Baseline() = default;
  /// Throws UsageError if it is malformed, or was written by another command.
  explicit Baseline(const JsonView& document);

  /// Whether entries of its cause, and of its errno if it has one, name each of its paths.
  bool covers(const Finding& finding) const;
  /// The entries that match none of `findings`.
  std::vector<std::string> unseen(const std::vector<Finding>& findings) const;

  static Json document(const std::vector<Finding>& findings);

 private:
  struct Entry {
    std::string name;
    /// Empty for a crash.
    std::string inject;
    /// Without numbers. '*' matches any text.
    std::vector<std::string> paths;

    bool has_cause_of(const Finding& finding) const;
    bool has_path(const std::string& path) const;
  };

  std::vector<Entry> entries_;
};

}  // namespace derail::props::crash
