#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace derail::sim {

/// A choice that a script can make by name. docs/scenarios.md says what each one decides.
enum class Question : std::uint8_t {
  delay_seconds,
  short_write_bytes,
  rot_bit,
  failed_fsync_evicts,
  listing_order,
  clock_offset_seconds,
  clock_is_coarse,
  nfs_cache_seconds,
  nfs_buffers_write,
  nfs_soft_mount,
  silly_name_seconds,
  late_ms,
  page_keys,
  put_is_resent,
  first_key_deleted,
  key_fails,
  key_is_busy,
  collective_fails,
  spurious_wake,
  slow_step,
  rename_stalls,
  listing_tear,
  delay_calls,
};

// The answers to Question::listing_tear, for the names that came or went during a listing. Each
// higher one seeds a choice for every name.
inline constexpr std::int64_t kListingIsOfItsEnd = 0;
inline constexpr std::int64_t kListingMissesAll = 1;
inline constexpr std::int64_t kListingShowsAll = 2;

struct QuestionInfo {
  std::string_view name;
  /// The answer in the plainest run.
  std::int64_t plain = 0;
  std::int64_t least = 0;
  std::int64_t most = 1;

  bool is_yes_or_no() const { return least == 0 && most == 1; }
};

/// Indexed by Question.
const std::vector<QuestionInfo>& questions();
inline const QuestionInfo& info_of(Question question) {
  return questions()[static_cast<std::size_t>(question)];
}

}  // namespace derail::sim
