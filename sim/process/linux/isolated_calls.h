#pragma once

// Every system call by which a program could reach a file by its name, change one that it has only
// opened to read, or reach a server.

#include <linux/filter.h>

#include <cstdint>
#include <vector>

namespace derail::sim {

enum class Action : std::uint8_t {
  look,
  read_link,
  get_directory,
  list,
  open,
  truncate,
  set_attributes,
  make_folder,
  make_file,
  hard_link,
  unlink,
  rmdir,
  rename,
  bind,
  connect,
  /// The address is in a msghdr, or in several.
  send_message,
  send_messages,
  /// What these do could not be seen. Programs fall back, as on an older kernel.
  unsupported,
  /// These would change the machine, or what a path means.
  forbidden,
};

inline constexpr int kNoArgument = -1;

/// The positions of a folder's descriptor and of a path. With no path, the descriptor is meant.
struct Operand {
  int descriptor = kNoArgument;
  int path = kNoArgument;
};

struct IsolatedCall {
  const char* name;
  Action action;
  /// For a socket, `path` is its address, and the length follows that.
  Operand first = {};
  Operand second = {};
  /// The position of O_* for an open, of RENAME_* for a rename, and otherwise of AT_*.
  int flags = kNoArgument;
  /// Whether a symlink in the last part of the first path is followed, unless the flags say.
  bool follows = true;
  /// For a call on a descriptor: the one that takes a path in its place.
  const char* by_path = nullptr;
};

/// Stop::rule for these calls, unless a later filter stops them too.
inline constexpr std::uint16_t kIsolationRule = 0xfffe;
/// For every call of a process of another architecture.
inline constexpr std::uint16_t kForeignRule = 0xffff;

/// Null if the call with this number is none of them.
const IsolatedCall* isolated_call(long number);

/// Throws Error.
const std::vector<sock_filter>& isolation_filter();

}  // namespace derail::sim
