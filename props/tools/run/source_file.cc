#include "props/tools/run/source_file.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "props/tools/run/secrets.h"
#include "sim/process/real_file.h"

namespace derail::props::job {
namespace {

constexpr std::uint64_t kLargestSourceBytes = 1 << 20;

bool is_users_code(const std::string& path, const sim::job::CodeFolders& folders) {
  const auto holds = [&](const std::string& folder) { return path.starts_with(folder); };
  // `derail crash` is not told where the libraries are.
  const bool is_in_library = folders.libraries.empty()
                                 ? path.find("/lib/python") != std::string::npos
                                 : std::ranges::any_of(folders.libraries, holds);
  return !is_in_library || std::ranges::any_of(folders.installed, holds);
}

}  // namespace

std::string users_source(const std::string& file, const sim::job::CodeFolders& folders) {
  std::vector<std::string> starts = folders.libraries;
  starts.insert(starts.begin(), folders.working);
  for (const std::string& start : starts) {
    const std::string path = std::filesystem::path(start) / file;
    const auto found = sim::look_through(path);
    if (found && found->kind == EntryKind::file && found->size_bytes <= kLargestSourceBytes &&
        is_users_code(path, folders) && ::access(path.c_str(), R_OK) == 0) {
      return without_written_secrets(sim::read_rest(sim::open_to_read(path)));
    }
  }
  return {};
}

}  // namespace derail::props::job
