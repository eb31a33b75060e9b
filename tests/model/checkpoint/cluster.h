#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/manager.h"
#include "sim/storage/disk.h"
#include "sim/world.h"

namespace derail::testing {

using Steps = std::vector<Step>;

/// Each rank writes one file, whose bytes name the step, the rank and `version`.
CheckpointManager::WriteFiles files_of(const Env& env, Step step, char version = 'a');

/// Checks every rank's file, and returns what they hold, as "20a".
std::string read_version(CheckpointReader& reader);

/// The message of the error that `call` throws.
template <typename Expected = Error>
std::string error_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Expected& error) {
    return error.what();
  }
  return "(no error)";
}

struct Job {
  CheckpointManager& manager;
  const Env& env;

  void save(Step step, char version = 'a') const {
    manager.save(step, files_of(env, step, version));
  }
  void save_each(const Steps& steps) const;
  /// As "20a", or "nothing".
  std::string restore(const RestoreOptions& options = {}) const;
};

/// A simulated model directory. Set-up and checks run in processes that are not ranks, so a fault
/// addressed to a rank strikes only what is being tested.
class Cluster {
 public:
  using Main = std::function<void(const Job&)>;

  explicit Cluster(sim::Profile profile, std::vector<sim::Fault> faults = {},
                   std::uint64_t seed = 1)
      : world(seed, profile, std::move(faults)) {}

  void keep(std::int64_t count) { options.retention.keep_checkpoint_max = count; }
  void keep_with_best(std::int64_t count);

  void start(int ranks, Main main);
  /// Runs what was started, and fails the test on a deadlock or on what is no Error.
  sim::Ending finish();
  sim::Ending try_run(int ranks, Main main);
  /// Fails the test unless every rank returns.
  void run(Main main, int ranks = 1);
  /// Runs a process that is no rank, with a manager that keeps all.
  void aside(const Main& main, int machine = 0);
  PruneReport prune();

  void prepare(const Steps& steps);
  void write_evals(const std::string& text) { plant(std::string(kEvalFileName), text); }
  void plant(const std::string& name, const std::string& bytes);
  std::string path(const std::string& name) const;
  std::string bytes(const std::string& path);

  Survey survey();
  /// The complete checkpoints, oldest first.
  Steps steps();
  /// What a new job would resume from.
  std::string restored();
  /// Every file and empty directory under `directory`, by default the model directory.
  std::vector<std::string> paths(const std::string& directory = "");
  /// The paths that belong to no complete checkpoint and are not the eval file.
  std::vector<std::string> debris();
  std::string log() const;

  sim::World world;
  ManagerOptions options{.model_dir = "runs/a", .block_bytes = 8};
  /// On an object store a save or a pass that fails may leave a fence, which is then no debris.
  bool allows_fences = false;
};

/// For n = 1, 2 and so on, calls `trial` with a cluster in which `effect` strikes the nth storage
/// call of `task`, until there is no such call. Returns how many there were.
int sweep(sim::Profile profile, sim::Effect effect, const std::string& task,
          const std::function<void(Cluster&)>& trial);

class OnEveryStorage : public ::testing::TestWithParam<sim::Profile> {};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a name that is being declared
#define TEST_ON_EVERY_STORAGE(suite)                                                            \
  using suite = OnEveryStorage;                                                                 \
  INSTANTIATE_TEST_SUITE_P(                                                                     \
      , suite, ::testing::Values(sim::Profile::posix, sim::Profile::nfs, sim::Profile::object), \
      [](const auto& test) { return std::string(sim::name_of(test.param)); })
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace derail::testing
