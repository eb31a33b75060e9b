#include <algorithm>
#include <iterator>

#include "props/tools/run/checks/check.h"

namespace derail::props::job {

// Each is a function that the check's folder defines.
#define DERAIL_FOR_EACH_CHECK(DO) \
  DO(resume_check)                \
  DO(preempt_check)               \
  DO(schedule_check)              \
  DO(gradients_check)             \
  DO(data_check)                  \
  DO(outputs_check)               \
  DO(same_as_check)               \
  DO(resume_nproc_check)

#define DERAIL_DECLARE(function) const Check& function();
DERAIL_FOR_EACH_CHECK(DERAIL_DECLARE)

const std::vector<const Check*>& all_checks() {
#define DERAIL_LIST(function) &(function)(),
  static const std::vector<const Check*> checks = {DERAIL_FOR_EACH_CHECK(DERAIL_LIST)};
  return checks;
}

std::vector<const Cause*> all_causes() {
  std::vector<const Cause*> causes;
  for (const Check* check : all_checks()) {
    std::ranges::copy(check->causes(), std::back_inserter(causes));
  }
  return causes;
}

}  // namespace derail::props::job
