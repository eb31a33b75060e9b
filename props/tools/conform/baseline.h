#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/tools/conform/finding.h"

namespace derail::props::conform {

/// Findings that the user has seen, and that no longer fail a run.
class Baseline {
 public:
  Baseline() = default;
  /// Throws UsageError if it is malformed, or was written for another framework.
  Baseline(const JsonView& document, const std::string& framework);

  /// Whether, at each of its stages, some entry that is as grave names a part of its cause. A
  /// longer search then stays green when it only finds a known fault under further settings.
  bool covers(const Finding& finding) const;
  /// The names of the entries that cover no stage of any of `findings`.
  std::vector<std::string> unseen(const std::vector<Finding>& findings) const;

  static Json document(const std::vector<Finding>& findings, const std::string& framework);

 private:
  struct Entry {
    std::string name;
    Kind kind = Kind::wrong;
    Words cause;
    std::set<int> stages;

    bool covers(const Finding& finding, int stage) const;
  };

  std::vector<Entry> entries_;
};

}  // namespace derail::props::conform
