#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace derail::sim {

struct OpenFileState {
  std::uint64_t position = 0;
  /// As given to open, or changed since by fcntl.
  unsigned flags = 0;
};

/// A stopped thread, seen through /proc. The kernel thus keeps track of dup, fork, exec and chdir.
class Tracee {
 public:
  explicit Tracee(pid_t thread) : thread_(thread) {}

  /// A path by which this process reaches what the thread has open.
  std::string descriptor_path(std::uint64_t descriptor) const;
  /// The same for the path at `address`, relative to a descriptor or AT_FDCWD.
  std::string path(std::uint64_t directory, std::uint64_t address) const;
  std::optional<OpenFileState> state_of(std::uint64_t descriptor) const;
  /// 0 for a bad address, with which the call itself will fail. Throws Error if the memory is
  /// closed to tracers.
  std::uint64_t word_at(std::uint64_t address) const;
  pid_t process() const;
  /// The paths of the files that are mapped shared anywhere in this range.
  std::vector<std::string> shared_mappings(std::uint64_t address, std::uint64_t length) const;
  /// How many bytes could be read.
  std::size_t read(std::uint64_t address, void* into, std::size_t size) const;
  bool write(std::uint64_t address, std::string_view bytes) const;
  std::string string_at(std::uint64_t address) const;
  /// A file of /proc/THREAD; empty once the thread has gone.
  std::string proc_text(const std::string& name) const;

 private:
  pid_t thread_;
};

}  // namespace derail::sim
