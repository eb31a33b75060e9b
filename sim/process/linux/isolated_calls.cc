#include "sim/process/linux/isolated_calls.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include <map>
#include <string_view>

#include "sim/process/linux/filter.h"

namespace derail::sim {
namespace {

constexpr Operand by_name(int position) { return {kNoArgument, position}; }
constexpr Operand by_name_at(int position) { return {position, position + 1}; }
constexpr Operand by_descriptor(int position) { return {position, kNoArgument}; }

std::vector<IsolatedCall> all_isolated_calls() {
  using enum Action;
  constexpr int kNone = kNoArgument;
  std::vector<IsolatedCall> all = {
      {"open", open, by_name(0), {}, 1},
      {"openat", open, by_name_at(0), {}, 2},
      {"creat", open, by_name(0)},
      {"truncate", truncate, by_name(0)},

      {"newfstatat", look, by_name_at(0), {}, 3},
      {"statx", look, by_name_at(0), {}, 2},
      {"faccessat", look, by_name_at(0)},
      {"faccessat2", look, by_name_at(0), {}, 3},
      {"execveat", look, by_name_at(0), {}, 4},
      {"inotify_add_watch", look, by_name(1)},
      {"readlink", read_link, by_name(0), {}, kNone, false},
      {"readlinkat", read_link, by_name_at(0), {}, kNone, false},
      {"getcwd", get_directory},
      {"getdents64", list, by_descriptor(0)},

      {"fchmodat", set_attributes, by_name_at(0)},
      {"fchmodat2", set_attributes, by_name_at(0), {}, 3},
      {"fchownat", set_attributes, by_name_at(0), {}, 4},
      {"futimesat", set_attributes, by_name_at(0)},
      {"utimensat", set_attributes, by_name_at(0), {}, 3},
      {"fchmod", set_attributes, by_descriptor(0), {}, kNone, true, "chmod"},
      {"fchown", set_attributes, by_descriptor(0), {}, kNone, true, "chown"},
      {"fsetxattr", set_attributes, by_descriptor(0), {}, kNone, true, "setxattr"},
      {"fremovexattr", set_attributes, by_descriptor(0), {}, kNone, true, "removexattr"},

      {"mkdir", make_folder, by_name(0), {}, kNone, false},
      {"mkdirat", make_folder, by_name_at(0), {}, kNone, false},
      {"mknod", make_file, by_name(0), {}, kNone, false},
      {"mknodat", make_file, by_name_at(0), {}, kNone, false},
      {"symlink", make_file, by_name(1), {}, kNone, false},
      {"symlinkat", make_file, by_name_at(1), {}, kNone, false},
      {"link", hard_link, by_name(0), by_name(1), kNone, false},
      {"linkat", hard_link, by_name_at(0), by_name_at(2), 4, false},
      {"unlink", unlink, by_name(0), {}, kNone, false},
      {"unlinkat", unlink, by_name_at(0), {}, 2, false},
      {"rmdir", rmdir, by_name(0), {}, kNone, false},
      {"rename", rename, by_name(0), by_name(1), kNone, false},
      {"renameat", rename, by_name_at(0), by_name_at(2), kNone, false},
      {"renameat2", rename, by_name_at(0), by_name_at(2), 4, false},

      {"bind", bind, by_name(1), {}, kNone, false},
      {"connect", connect, by_name(1)},
      {"sendto", connect, by_name(4)},
      {"sendmsg", send_message},
      {"sendmmsg", send_messages},
  };
  const auto add = [&](std::initializer_list<const char*> names, IsolatedCall call) {
    for (const char* name : names) {
      call.name = name;
      all.push_back(call);
    }
  };
  add({"stat", "access", "statfs", "chdir", "execve", "getxattr", "listxattr"},
      {"", look, by_name(0)});
  add({"lstat", "lgetxattr", "llistxattr"}, {"", look, by_name(0), {}, kNone, false});
  add({"chmod", "chown", "utime", "utimes", "setxattr", "removexattr"},
      {"", set_attributes, by_name(0)});
  add({"lchown", "lsetxattr", "lremovexattr"}, {"", set_attributes, by_name(0), {}, kNone, false});
  add({"openat2", "io_uring_setup", "getdents", "getxattrat", "listxattrat", "setxattrat",
       "removexattrat", "file_setattr"},
      {"", unsupported});
  add({"ioctl", "open_by_handle_at", "mount", "umount2", "move_mount", "mount_setattr", "chroot",
       "pivot_root", "acct", "swapon"},
      {"", forbidden});
  return all;
}

const std::map<long, IsolatedCall>& isolated_calls() {
  static const auto calls = [] {
    std::map<long, IsolatedCall> by_number;
    for (const IsolatedCall& call : all_isolated_calls()) {
      by_number.emplace(seccomp_syscall_resolve_name(call.name), call);
    }
    return by_number;
  }();
  return calls;
}

/// The call stops if any of them holds, or if there are none.
std::vector<scmp_arg_cmp> conditions_of(std::string_view name) {
  // With this flag it is the C library's fstat.
  if (name == "newfstatat") return {{3, SCMP_CMP_MASKED_EQ, AT_EMPTY_PATH, 0}};
  if (name == "sendto") return {{4, SCMP_CMP_NE, 0, 0}};
  if (name != "ioctl") return {};
  // These set a file's flags, through a descriptor that may be open only to read.
  return {{1, SCMP_CMP_MASKED_EQ, 0xffffffff, FS_IOC_SETFLAGS},
          {1, SCMP_CMP_MASKED_EQ, 0xffffffff, FS_IOC_FSSETXATTR}};
}

}  // namespace

const IsolatedCall* isolated_call(long number) {
  const auto call = isolated_calls().find(number);
  return number < 0 || call == isolated_calls().end() ? nullptr : &call->second;
}

const std::vector<sock_filter>& isolation_filter() {
  static const std::vector<sock_filter> filter = [] {
    FilterBuilder builder(kForeignRule);
    for (const auto& [number, call] : isolated_calls()) {
      builder.stop_at(call.name, kIsolationRule, conditions_of(call.name));
    }
    return builder.build();
  }();
  return filter;
}

}  // namespace derail::sim
