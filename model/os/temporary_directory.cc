#include "model/os/temporary_directory.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "model/env/error.h"
#include "model/env/files.h"
#include "model/os/exec.h"

namespace derail {
namespace {

namespace fs = std::filesystem;

void open_up(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(fs::symlink_status(path, error))) return;
  fs::permissions(path, fs::perms::owner_all, error);
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    open_up(entry->path());
  }
}

}  // namespace

void remove_tree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (!error) return;
  open_up(path);
  fs::remove_all(path, error);
}

TemporaryDirectory::TemporaryDirectory(std::string_view purpose, const std::string& parent)
    : path_(join_path(parent,
                      purpose.empty() ? "XXXXXX" : fmt::format("derail-{}-XXXXXX", purpose))) {
  if (::mkdtemp(path_.data()) == nullptr) {
    throw Error(
        fmt::format("cannot make a temporary directory in {}: {}", parent, error_text(errno)));
  }
}

std::string TemporaryDirectory::usual_parent() {
  const char* given = std::getenv("TMPDIR");
  return fs::weakly_canonical(fs::absolute(given != nullptr && *given != 0 ? given : "/tmp"));
}

}  // namespace derail
