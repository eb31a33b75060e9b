#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "props/tools/run/search.h"

namespace derail::props::job {

/// Findings that the user has seen, and that no longer fail a search. Each is a cause at a place.
class Baseline {
 public:
  Baseline() = default;
  /// Throws UsageError if it is malformed, or was written by another command.
  explicit Baseline(const JsonView& document);

  enum class Cover : std::uint8_t { none, at_its_place, anywhere };
  Cover cover_of(const JobFinding& found) const;
  /// The entries that match none of `findings`.
  std::vector<std::string> unseen(const std::vector<JobFinding>& findings) const;

  static Json document(const std::vector<JobFinding>& findings);

 private:
  struct Entry {
    std::string cause;
    /// Nothing for an entry that names only a cause.
    std::optional<sim::job::Site> site;

    bool covers(const JobFinding& found) const;
  };
  std::vector<Entry> entries_;
};

}  // namespace derail::props::job
