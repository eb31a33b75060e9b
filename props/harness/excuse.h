#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace derail::props {

/// A case in which an oracle checks less than its invariant says, or allows either of two answers.
/// docs/excuses.md gives the reason for each, and the most runs that may need it.
enum class Excuse : std::uint8_t {
  bit_rot,
  failed_under_fault,
  failed_beside_other_job,
  restore_after_notice,
  pin_beside_other_job,
  late_manifest,
  lasting_fence,
  unsettled_after_disturbance,
  unsettled_while_unsure,
  fsync_lost_data,
  eval_file_overwritten,
  either_recent,
  either_best,
  either_awaiting_eval,
  either_tear,
  either_overflow,
  no_error_bound,
  ranks_stopped_by_fault,
  gas_refused_every_time,
  damage_cannot_be_seen,
  nothing_was_whole,
};

/// Indexed by the enumeration. Reports carry these names.
const std::vector<std::string_view>& excuse_names();

}  // namespace derail::props
