#pragma once

// Child processes. None of them outlives the thread that started it.

#include <sys/types.h>

#include <array>
#include <functional>
#include <string>

#include "model/os/descriptor.h"
#include "model/os/exec.h"

namespace derail {

/// Both ends close on exec. Throws Error.
struct Pipe {
  Pipe();
  Descriptor read;
  Descriptor write;
};

/// Runs `body` in a copy of this process, which exits with its result and runs no destructors.
/// Throws Error, as "cannot start <name>: <cause>".
pid_t fork_child(const std::string& name, const std::function<int()>& body);

/// Starts `program` in a process group of its own, with `standard` as its stdin, stdout and stderr,
/// and in `directory` unless that is empty. Throws Error, as "cannot run <name>: <cause>".
pid_t spawn_child(const std::string& name, const Executable& program, const std::string& directory,
                  const std::array<int, 3>& standard);

/// Like spawn_child, but runs `body` as fork_child does. The child has no other descriptor.
pid_t fork_apart(const std::string& name, const std::function<int()>& body,
                 const std::string& directory, const std::array<int, 3>& standard);

/// Waits for the child to end, and returns its status as waitpid gives it.
int reap_child(pid_t pid);

/// What a shell makes of such a status: the exit code, or 128 plus the signal.
int exit_code_of(int wait_status);

}  // namespace derail
