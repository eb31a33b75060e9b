#pragma once

// Small pieces of messages.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace derail {

/// The candidate that `word` is probably a misspelling of.
std::optional<std::string_view> nearest_word(std::string_view word,
                                             const std::vector<std::string_view>& candidates);

/// `unknown <kind> "<word>"`, followed by a suggestion or by the choices.
std::string unknown_word(std::string_view kind, std::string_view word,
                         const std::vector<std::string_view>& candidates);

/// Users' text made fit for one line of a message: cut to about `most` bytes, with control
/// characters escaped.
std::string shortened(std::string_view text, std::size_t most = 60);

/// "1 run", "2 runs".
std::string counted(std::uint64_t count, std::string_view noun);

/// `text` with `value` for each `word`.
std::string replaced(std::string text, std::string_view word, std::string_view value);

std::string_view without_byte_order_mark(std::string_view text);

/// Reads "90", "1.5s", "500ms", "2m" or "1h". Throws UsageError naming `place`.
std::chrono::milliseconds parse_duration(std::string_view text, std::string_view place);

}  // namespace derail
