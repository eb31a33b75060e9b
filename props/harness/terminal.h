#pragma once

// What long commands share: progress, and the files and command lines that they hand over.

#include <string>
#include <string_view>
#include <vector>

namespace derail::props {

/// Rewrites one line of stderr, if that is a terminal. An empty `line` clears it.
void show_progress(std::string_view line);

/// Writes a local file, and makes its folders first. Throws Error.
void write_output(const std::string& path, std::string_view bytes);

/// `word` as a POSIX shell reads it back.
std::string shell_quoted(std::string_view word);
/// The same for a whole command.
std::string shell_line(const std::vector<std::string>& words);

}  // namespace derail::props
