#include "tests/model/backends/posix/system_calls.h"

#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

namespace derail::testing {
namespace {

thread_local const AlteredSystemCalls* altered = nullptr;

bool fails(std::string_view call, const std::string& path) {
  const int error = altered != nullptr && altered->error ? altered->error(call, path) : 0;
  errno = error;
  return error != 0;
}

bool fails(std::string_view call, int descriptor) {
  return altered != nullptr &&
         fails(call, std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor)));
}

std::size_t limited(std::size_t count) {
  return altered == nullptr ? count : std::min(count, altered->most_bytes);
}

}  // namespace

AlteredSystemCalls::AlteredSystemCalls() { altered = this; }
AlteredSystemCalls::~AlteredSystemCalls() { altered = nullptr; }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names
extern "C" {

int __real_open(const char* path, int flags, ...);
ssize_t __real_write(int descriptor, const void* bytes, std::size_t count);
ssize_t __real_pread(int descriptor, void* into, std::size_t count, off_t offset);
int __real_fsync(int descriptor);
int __real_rename(const char* from, const char* to);

int __wrap_open(const char* path, int flags, mode_t mode) {
  return fails("open", path) ? -1 : __real_open(path, flags, mode);
}
ssize_t __wrap_write(int descriptor, const void* bytes, std::size_t count) {
  return fails("write", descriptor) ? -1 : __real_write(descriptor, bytes, limited(count));
}
ssize_t __wrap_pread(int descriptor, void* into, std::size_t count, off_t offset) {
  return fails("pread", descriptor) ? -1 : __real_pread(descriptor, into, limited(count), offset);
}
int __wrap_fsync(int descriptor) {
  return fails("fsync", descriptor) ? -1 : __real_fsync(descriptor);
}
int __wrap_rename(const char* from, const char* to) {
  return fails("rename", from) ? -1 : __real_rename(from, to);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

}  // namespace derail::testing
