#include "sim/script/question.h"

namespace derail::sim {

const std::vector<QuestionInfo>& questions() {
  constexpr std::int64_t kHuge = std::int64_t{1} << 53;
  // No time is above a minute, since suites count on late things being over within two.
  static const std::vector<QuestionInfo> all = {{"delay_seconds", 1, 0, 60},
                                                {"short_write_bytes", 1, 1, kHuge},
                                                {"rot_bit", 0, 0, kHuge},
                                                {"failed_fsync_evicts"},
                                                {"listing_order", 0, 0, 255},
                                                {"clock_offset_seconds", 0, -3600, 3600},
                                                {"clock_is_coarse"},
                                                {"nfs_cache_seconds", 0, 0, 60},
                                                {"nfs_buffers_write"},
                                                {"nfs_soft_mount"},
                                                {"silly_name_seconds", 1, 1, 20},
                                                {"late_ms", 1, 1, 60'000},
                                                {"page_keys", 1000, 1, 1000},
                                                {"put_is_resent"},
                                                {"first_key_deleted", 0, 0, 999},
                                                {"key_fails"},
                                                {"key_is_busy"},
                                                {"collective_fails"},
                                                {"spurious_wake"},
                                                {"slow_step"},
                                                {"rename_stalls"},
                                                {"listing_tear", 0, 0, 255},
                                                {"delay_calls", 0, 0, 10'000}};
  return all;
}

}  // namespace derail::sim
