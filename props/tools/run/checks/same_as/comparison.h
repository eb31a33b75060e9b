#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "props/tools/run/checks/same_as/causes.h"
#include "props/tools/run/checks/whole_parameters.h"
#include "props/tools/run/difference.h"

namespace derail::props::job {

struct FormComparison {
  std::optional<Difference> finding;
  /// Why the forms cannot be compared, if they cannot.
  std::string obstacle;
  /// Fewer than all if rounding has taken the two too far apart, or their batches part.
  std::int64_t updates = 0;
};

/// How the second form has come about.
struct FormOrigin {
  /// Over 1 for a form of derail's own: how many micro-batches it has merged into each of its own.
  std::int64_t merged = 1;
  /// Whether the two have been given new first weights.
  bool has_new_weights = false;
};

/// ComparedForm::new_weights for two forms that have the same parameters, and start some of them
/// from different weights. Otherwise it is empty.
std::map<std::string, double> weights_to_replace(const WholeModel& job, const WholeModel& other);

/// Why no form with other micro-batches can make the updates of this one; or empty.
std::string why_batches_matter(const WholeModel& job);

/// Compares two forms of a job by the gradient and the learning rate of each update. Weights would
/// not do, since Adam hides a wrong scale.
FormComparison compare_forms(const WholeModel& job, const WholeModel& other,
                             const FormOrigin& origin = {});

}  // namespace derail::props::job
