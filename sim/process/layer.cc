#include "sim/process/layer.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>
#include <filesystem>
#include <fstream>

#include "model/env/error.h"
#include "model/os/exec.h"
#include "model/os/temporary_directory.h"

namespace derail::sim {

void fail_in_scratch(const std::string& what, int error) {
  throw Error(
      fmt::format("cannot {} in the temporary directory {}: {}. This is a problem of the machine, "
                  "and not of the program. Set TMPDIR to a place with more room.",
                  what, TemporaryDirectory::usual_parent(), error_text(error)));
}

std::string Layer::copy_of(const Identity& original) const {
  return fmt::format("{}/links/{}-{}", folder_, original.device, original.inode);
}

std::string Layer::draft() const { return fmt::format("{}/draft-{}", folder_, ::getpid()); }

void Layer::read_marks() {
  const std::optional<RealFile> marks = look_at(marks_);
  if (!marks || marks->size_bytes == marks_read_bytes_) return;
  std::ifstream file(marks_, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(marks_read_bytes_));
  for (std::string mark; std::getline(file, mark, '\0') && !file.eof();) {
    marks_read_bytes_ += mark.size() + 1;
    (mark[0] == kHidden ? hidden_ : adopted_).insert(mark.substr(1));
  }
}

void Layer::mark(char kind, const std::string& path) {
  const std::string record = kind + path + '\0';
  const Descriptor file(::open(marks_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  const ssize_t written = file.get() < 0 ? -1 : ::write(file.get(), record.data(), record.size());
  if (written != std::ssize(record)) {
    fail_in_scratch("note a change to " + path, written < 0 ? errno : ENOSPC);
  }
  read_marks();
}

void Layer::make_way(const std::string& folder) const {
  if (look_at(real(folder))) return;
  std::error_code error;
  std::filesystem::create_directories(folder_ + "/links", error);
  if (!error) std::filesystem::create_directories(real(folder), error);
  if (error) fail_in_scratch("make a private copy of " + folder, error.value());
}

}  // namespace derail::sim
