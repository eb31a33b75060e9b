#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

namespace derail {

/// A member whose value is a number or null, bare or in quotes.
struct NumberMember {
  /// As written, escapes and all.
  std::string_view key;
  std::string_view literal;
};

/// Scans one JSON value, in Python's dialect with bare NaN and Infinity, from the start of `text`.
/// Returns its length, or nothing if it is torn. If it is an object, `members` gets its numbers.
///
/// Unlike parse_json it builds no document and never throws, since a pass may scan a million lines.
std::optional<std::size_t> scan_record(std::string_view text, std::vector<NumberMember>& members);

/// The value of NumberMember::literal. Null is NaN.
double number_of(std::string_view literal);

}  // namespace derail
