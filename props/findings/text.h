#pragma once

// A report for a terminal.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "props/findings/report.h"

namespace derail::props {

std::string text_of(const Report& report);

/// `line`, a space and `sentence`, broken into lines of which the later ones have `indent` spaces,
/// at least 2. A command in backquotes stays whole, so that it can be copied.
std::string wrapped(std::string line, const std::string& sentence, std::size_t indent);

/// Each sentence on a line of its own beside `label`, or wrapped if it is long.
std::string beside_label(std::string_view label, const std::vector<std::string>& sentences);

/// Each line indented, and ended.
std::string indented(const std::vector<std::string>& lines);

/// A line for each row, with `gap` spaces between the columns.
std::vector<std::string> aligned(const std::vector<std::vector<std::string>>& rows,
                                 std::size_t gap);

/// "a", "a and b", "a, b and c"; or "a, b and 7 more", if `most` is 2.
std::string in_prose(std::vector<std::string> words, std::size_t most = SIZE_MAX);

}  // namespace derail::props
