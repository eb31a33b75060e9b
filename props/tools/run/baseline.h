#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/tools/run/search.h"

namespace derail::props::job {

/// Causes that the user has seen, and that no longer fail a search.
class Baseline {
 public:
  Baseline() = default;
  /// Throws UsageError if it is malformed, or was written by another command.
  explicit Baseline(const JsonView& document);

  bool covers(const JobFinding& found) const;
  /// The entries that match none of `findings`.
  std::vector<std::string> unseen(const std::vector<JobFinding>& findings) const;

  static Json document(const std::vector<JobFinding>& findings);

 private:
  std::set<std::string> causes_;
};

}  // namespace derail::props::job
