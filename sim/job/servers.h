#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "model/os/subprocess.h"
#include "model/os/temporary_directory.h"
#include "model/text/json.h"
#include "sim/job/place.h"

namespace derail::sim::job {

struct PythonCommand {
  /// The interpreter, with its own options.
  std::vector<std::string> python;
  /// A script, or "-m" and a module; then their arguments.
  std::vector<std::string> arguments;
  /// Absolute.
  std::string working_directory;
  int ranks = 1;
  /// Whether what names CUDA goes to one GPU, and not to the CPU.
  bool on_gpu = false;

  auto operator<=>(const PythonCommand&) const = default;
};

/// A process that has just been forked, and waits to be traced.
struct NewRank {
  pid_t process = 0;
  /// A byte on this lets it go on, and closing it first ends it.
  Descriptor connection;
};

/// For each rank, a Python process that has done the job's imports and forks on demand. Processes
/// that are forked from this one may use it too, at the same time.
class Servers {
 public:
  /// Returns once the imports are done. Throws Error.
  explicit Servers(const PythonCommand& command);

  /// `order` is read by sim/job/python/rank.py. Throws Error.
  NewRank fork_rank(int rank, const Json& order) const;

  int ranks() const { return ranks_; }
  const CodeFolders& code_folders() const { return folders_; }
  /// It is removed at the end, also if derail is killed.
  const std::string& scratch() const { return scratch_.path(); }

 private:
  int ranks_;
  TemporaryDirectory scratch_{"run"};
  CodeFolders folders_;
  Subprocess process_;
};

}  // namespace derail::sim::job
