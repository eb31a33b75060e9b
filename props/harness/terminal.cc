#include "props/harness/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "model/backends/posix.h"
#include "model/env/files.h"

namespace derail::props {

void show_progress(std::string_view line) {
  static const bool on_terminal = ::isatty(STDERR_FILENO) != 0;
  // A line that wraps could not be rewritten.
  if (on_terminal) fmt::print(stderr, "\r{}\x1b[K", line.substr(0, 79));
}

void write_output(const std::string& path, std::string_view bytes) {
  // If this fails, creating the file says why.
  std::error_code ignored;
  std::filesystem::create_directories(parent_path(path), ignored);
  const auto writer = open_posix_storage()->create(path);
  write_all(*writer, bytes);
  writer->close();
}

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./:,+@%").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string shell_line(const std::vector<std::string>& words) {
  std::string line;
  for (const std::string& word : words) line += (line.empty() ? "" : " ") + shell_quoted(word);
  return line;
}

}  // namespace derail::props
