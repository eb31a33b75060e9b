#pragma once

// What the user's command comes to: the Python of each rank, and who starts it.

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace derail::sim::job {

using Words = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

/// One process, as it is when it starts.
struct Program {
  /// The interpreter, with its own options. Empty if the program is not Python.
  Words python;
  /// A script, "-m" and a module, or "-c" and code; then their arguments. Or a whole command.
  Words arguments;
  /// All of them.
  Variables variables;
  /// Absolute.
  std::string directory;
};

/// A Python that a job starts, and for which ranks do the work.
struct StandIn {
  /// As in sim/job/python/start/program.py.
  std::string label;
  Program program;
  /// Empty for one that only has the same label as another, and runs for itself.
  std::vector<int> ranks;
  /// Whether it is a launcher, so that its ranks have other arguments and variables than it has.
  bool is_launcher = false;
};

struct JobStart {
  /// For a rank of `multiprocessing`, the arguments are those of the script that has its function.
  std::vector<Program> ranks;
  /// What runs in each job beside the ranks, and starts them: a shell, or mp.spawn's caller.
  std::optional<Program> parent;
  /// A rank that has one waits until the parent, or another rank, has started that.
  std::vector<StandIn> stand_ins;
  /// The ranks are split evenly among them, in their order.
  int machines = 1;
  /// How many each machine seems to have.
  int gpus = 1;
  /// Whether one launcher starts all ranks alike, so that it could start any number.
  bool is_resizable = true;
  /// False if it has not been seen that words at the end of the command reach the ranks.
  bool passes_words_on = true;
  /// Whether a script is only taken to start no ranks of its own. Its first job shows that.
  bool is_guess = false;

  /// Null for a rank that starts by itself.
  const StandIn* stand_in_of(int rank) const;
};

/// With `count` ranks, which have torchrun's variables unless they have another launcher's. `start`
/// must be resizable, and `machines` must divide `count`.
JobStart resized(JobStart start, int count, int machines);
/// The most machines, up to `most`, among which `ranks` can be split evenly.
int machines_for(int ranks, int most);

/// What to set to turn `from` into `to`. Nothing stands for a variable that is to be unset.
std::map<std::string, std::optional<std::string>> changes(const Variables& from,
                                                          const Variables& to);

}  // namespace derail::sim::job
