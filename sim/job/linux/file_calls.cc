#include "sim/job/linux/file_calls.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <span>

#include "sim/process/linux/filter.h"
#include "sim/process/linux/tracee.h"

namespace derail::sim::job {
namespace {

constexpr int kAbsent = -1;
constexpr std::uint16_t kOtherArchitecture = 0xffff;

/// The positions of a directory's descriptor and of a path. With no path, the descriptor is meant.
struct Operand {
  int descriptor = kAbsent;
  int path = kAbsent;
};
constexpr Operand by_name(int position) { return {kAbsent, position}; }
constexpr Operand by_name_at(int position) { return {position, position + 1}; }
constexpr Operand by_descriptor(int position) { return {position, kAbsent}; }

struct FileRule {
  const char* system_call;
  /// One of call_names(), or empty for what is always refused.
  std::string_view name;
  Operand first = {};
  Operand second = {};
  /// The position of O_* for an open, and of AT_* for unlinkat.
  int flags = kAbsent;
  /// The position of a symlink's text.
  int link_text = kAbsent;
  /// Whether a symlink in the last part of the first path is followed.
  bool follows = true;
};

const std::vector<FileRule>& file_rules() {
  static const std::vector<FileRule> rules = [] {
    std::vector<FileRule> all = {
        {"pwrite64", "write", by_descriptor(0)},
        {"pread64", "hub"},
        {"lseek", "hub"},
        {"open", "open", by_name(0), {}, 1},
        {"openat", "open", by_name_at(0), {}, 2},
        {"creat", "create", by_name(0)},
        {"truncate", "write", by_name(0)},
        {"copy_file_range", "write", by_descriptor(2)},
        {"sync", "fsync"},
        {"syncfs", "fsync"},
        {"getdents64", "list", by_descriptor(0)},
        {"inotify_add_watch", "stat", by_name(1)},
        {"mkdir", "mkdir", by_name(0), {}, kAbsent, kAbsent, false},
        {"mkdirat", "mkdir", by_name_at(0), {}, kAbsent, kAbsent, false},
        {"mknodat", "create", by_name_at(0), {}, kAbsent, kAbsent, false},
        {"symlink", "create", by_name(1), {}, kAbsent, 0, false},
        {"symlinkat", "create", by_name_at(1), {}, kAbsent, 0, false},
        {"link", "create", by_name(1), by_name(0), kAbsent, kAbsent, false},
        {"linkat", "create", by_name_at(2), by_name_at(0), kAbsent, kAbsent, false},
        {"unlink", "unlink", by_name(0), {}, kAbsent, kAbsent, false},
        {"unlinkat", "unlink", by_name_at(0), {}, 2, kAbsent, false},
        {"rmdir", "rmdir", by_name(0), {}, kAbsent, kAbsent, false},
        {"rename", "rename", by_name(0), by_name(1), kAbsent, kAbsent, false},
        {"renameat", "rename", by_name_at(0), by_name_at(2), kAbsent, kAbsent, false},
        {"renameat2", "rename", by_name_at(0), by_name_at(2), kAbsent, kAbsent, false},
        {"readlinkat", "stat", by_name_at(0), {}, kAbsent, kAbsent, false},
        // What these do could not be seen. Programs fall back, as on an older kernel.
        {"openat2", ""},
        {"io_uring_setup", ""},
    };
    for (const char* call : {"write", "writev", "pwritev", "pwritev2", "sendfile", "ftruncate"}) {
      all.push_back({call, "write", by_descriptor(0)});
    }
    for (const char* call : {"fsync", "fdatasync"})
      all.push_back({call, "fsync", by_descriptor(0)});
    for (const char* call : {"stat", "access", "statfs", "chdir", "chmod", "chown", "utime",
                             "utimes", "getxattr", "setxattr", "listxattr", "removexattr"}) {
      all.push_back({call, "stat", by_name(0)});
    }
    for (const char* call :
         {"lstat", "readlink", "lchown", "lgetxattr", "lsetxattr", "llistxattr", "lremovexattr"}) {
      all.push_back({call, "stat", by_name(0), {}, kAbsent, kAbsent, false});
    }
    for (const char* call : {"newfstatat", "statx", "faccessat", "faccessat2", "fchmodat",
                             "fchmodat2", "fchownat", "utimensat"}) {
      all.push_back({call, "stat", by_name_at(0)});
    }
    return all;
  }();
  return rules;
}

/// Absolute; empty if the operand names nothing that could be in the job's directory.
std::string path_named(const Stop& stop, Operand operand, const CodeFolders& folders) {
  const Tracee tracee(stop.thread);
  const std::string given =
      operand.path == kAbsent ? "" : tracee.string_at(stop.arguments[operand.path]);
  if (operand.path != kAbsent && given.empty()) return {};
  if (given.starts_with('/')) {
    // Imports make most of a rank's calls.
    const auto is_under = [&](const std::string& folder) { return given.starts_with(folder); };
    return std::ranges::any_of(folders.libraries, is_under) ? "" : given;
  }
  const bool from_cwd = operand.descriptor == kAbsent ||
                        static_cast<int>(stop.arguments[operand.descriptor]) == AT_FDCWD;
  std::error_code ignored;
  const std::string base = std::filesystem::read_symlink(
      from_cwd ? fmt::format("/proc/{}/cwd", stop.thread)
               : tracee.descriptor_path(stop.arguments[operand.descriptor]),
      ignored);
  if (!base.starts_with('/')) return {};
  return given.empty() ? base : fmt::format("{}/{}", base, given);
}

std::string_view name_with_flags(std::string_view name, std::uint64_t flags) {
  if (name == "unlink") return (flags & AT_REMOVEDIR) != 0 ? "rmdir" : name;
  if ((flags & (O_TRUNC | O_EXCL)) != 0) return "create";
  return (flags & O_ACCMODE) == O_WRONLY || (flags & O_CREAT) != 0 ? "append" : name;
}

}  // namespace

EffectSet FileCall::effects() const {
  using enum Effect;
  if (name == "write" || name == "fsync") return {enospc, eio};
  if (name == "rename" && (path.empty() || new_path.empty())) return {enospc, eio, eacces, exdev};
  if (name == "rename" || name == "create" || name == "mkdir") return {enospc, eio, eacces};
  return {};
}

std::string FileCall::describe() const {
  if (name != "rename") return fmt::format("{} {}", name, path);
  return fmt::format("rename {} to {}", path.empty() ? "a file elsewhere" : path,
                     new_path.empty() ? "elsewhere" : new_path);
}

const std::string& rank_filter() {
  static const std::string text = [] {
    FilterBuilder builder(kOtherArchitecture);
    for (std::size_t index = 0; index < file_rules().size(); ++index) {
      const FileRule& rule = file_rules()[index];
      std::vector<scmp_arg_cmp> conditions;
      if (rule.name == "hub") conditions = {{0, SCMP_CMP_EQ, kHubDescriptor, 0}};
      if (rule.system_call == std::string_view("write")) {
        conditions = {{0, SCMP_CMP_NE, kStacksDescriptor, 0}};
      }
      builder.stop_at(rule.system_call, index, conditions);
    }
    const std::vector<sock_filter> program = builder.build();
    const std::span bytes(reinterpret_cast<const unsigned char*>(program.data()),
                          program.size() * sizeof program[0]);
    return fmt::format("{:02x}", fmt::join(bytes, ""));
  }();
  return text;
}

Decoded decode_call(const Stop& stop, const JobDirectory& directory, const CodeFolders& folders) {
  if (stop.rule >= file_rules().size() || file_rules()[stop.rule].name.empty()) {
    return {.error = ENOSYS};
  }
  // The first rules are in the order of HubCall.
  if (stop.rule <= static_cast<int>(HubCall::read_clock) && stop.arguments[0] == kHubDescriptor) {
    return {.hub = static_cast<HubCall>(stop.rule)};
  }
  const FileRule& rule = file_rules()[stop.rule];
  FileCall call{rule.name};
  if (rule.name == "fsync" && rule.first.descriptor == kAbsent) {
    return {.file = FileCall{.name = rule.name, .path = ".", .changes = true, .syncs_all = true}};
  }
  if (rule.flags != kAbsent) call.name = name_with_flags(rule.name, stop.arguments[rule.flags]);
  for (const Operand* operand : {&rule.first, &rule.second}) {
    if (operand->descriptor == kAbsent && operand->path == kAbsent) continue;
    const std::string path = path_named(stop, *operand, folders);
    if (path.empty()) continue;
    const auto location = directory.locate(path, rule.follows);
    if (!location && call.name == "rename" && directory.holds_fixed(path)) return {.error = EBUSY};
    if (!location) continue;
    (operand == &rule.first ? call.path : call.new_path) = location->relative;
    if (location->redirected && operand->path != kAbsent) {
      if (const int error = directory.error_on_the_way(path)) return {.error = error};
      call.redirects[operand->path] = directory.real_path(location->relative);
    }
  }
  if (call.path.empty() && call.new_path.empty()) return {};
  if (rule.link_text != kAbsent) {
    const std::string text = Tracee(stop.thread).string_at(stop.arguments[rule.link_text]);
    call.redirects[rule.link_text] = directory.link_target(text);
  }
  call.changes = call.name != "stat" && call.name != "list" && call.name != "open";
  return {.file = std::move(call)};
}

}  // namespace derail::sim::job
