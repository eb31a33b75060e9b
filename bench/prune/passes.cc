// Passes over real files: in /dev/shm, and in $TMPDIR. Everything is cached and written back.

#include <benchmark/benchmark.h>
#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <spawn.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "bench/prune/sample.h"
#include "bench/support/timing.h"
#include "model/backends/posix.h"
#include "model/checkpoint/foreign/prune.h"
#include "model/checkpoint/format/names.h"
#include "model/os/descriptor.h"
#include "model/os/temporary_directory.h"

namespace derail::bench {
namespace {

namespace fs = std::filesystem;

enum class Place : std::uint8_t { memory, disk };
/// The command is `derail ckpt prune --layout names`, on checkpoints of another tool.
enum class Pruner : std::uint8_t { manager, command };

class SampleDirectory {
 public:
  explicit SampleDirectory(Place place, Pruner pruner = Pruner::manager)
      : directory_("bench",
                   place == Place::memory ? "/dev/shm" : TemporaryDirectory::usual_parent()) {
    const auto make = pruner == Pruner::manager ? make_sample : make_foreign_sample;
    make(directory_.path(), [](const std::string& path, std::string_view bytes) {
      fs::create_directories(fs::path(path).parent_path());
      std::ofstream(path) << bytes;
    });
    ::syncfs(Descriptor(::open(directory_.path().c_str(), O_RDONLY | O_CLOEXEC)).get());
  }

  const std::string& path() const { return directory_.path(); }

  /// With a bare readdir, which is the floor for any pass.
  int count_entries() const {
    DIR* directory = ::opendir(directory_.path().c_str());
    int count = -2;  // For "." and "..".
    while (::readdir(directory) != nullptr) ++count;
    ::closedir(directory);
    return count;
  }

  /// Whether it holds the eval file, the last `count` checkpoints, and nothing else but the
  /// generation.
  bool holds_last(int count) const {
    int files = 0;
    for (Step step = kCheckpoints - count + 1; step <= kCheckpoints; ++step) {
      std::error_code absent;
      for (const auto& entry :
           fs::recursive_directory_iterator(fs::path(path()) / checkpoint_name(step), absent)) {
        files += entry.is_regular_file() ? 1 : 0;
      }
    }
    const int generations = fs::exists(fs::path(path()) / kGenerationName) ? 1 : 0;
    return count_entries() == count + 1 + generations && files == count * kFilesPerCheckpoint;
  }

  std::string label() const {
    struct statfs status{};
    ::statfs(directory_.path().c_str(), &status);
    const std::string kind = status.f_type == TMPFS_MAGIC ? "tmpfs"
                             : status.f_type == EXT4_SUPER_MAGIC
                                 ? "ext4"
                                 : fmt::format("file system {:#x}", status.f_type);
    return kind + ", warm cache";
  }

 private:
  TemporaryDirectory directory_;
};

void time_idle_passes(benchmark::State& state, Place place, const RetentionPolicy& policy) {
  const SampleDirectory directory(place);
  TimedPasses passes(open_posix_storage, directory.path(), policy);
  std::vector<double> seconds;
  std::vector<double> floors;
  for ([[maybe_unused]] auto iteration : state) {
    state.SetIterationTime(seconds.emplace_back(passes.run()));
    floors.push_back(seconds_for([&] { directory.count_entries(); }));
  }
  if (!passes.report().ok() || !directory.holds_last(kCheckpoints)) {
    state.SkipWithError("the pass failed or deleted something: " + passes.report().error);
  }
  state.counters["median_ms"] = 1e3 * median(seconds);
  state.counters["readdir_ms"] = 1e3 * median(floors);
  state.SetLabel(directory.label());
}

void idle_pass(benchmark::State& state, Place place) {
  time_idle_passes(state, place, {.keep_checkpoint_max = kCheckpoints});
}

/// The oldest checkpoint stays only because it is the best.
void pass_that_evaluates(benchmark::State& state, Place place) {
  time_idle_passes(state, place,
                   {.keep_checkpoint_max = kCheckpoints - 1, .exporter_type = ExporterType::best});
}

void remove_with_rm(const std::string& directory) {
  std::vector<std::string> words = {"rm", "-rf"};
  for (Step step = 1; step <= kCheckpoints - kKept; ++step) {
    words.push_back(fs::path(directory) / checkpoint_name(step));
  }
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  if (::posix_spawnp(&child, "rm", nullptr, nullptr, arguments.data(), environ) == 0) {
    ::waitpid(child, nullptr, 0);
  }
}

double seconds_to_prune(Pruner pruner, const std::string& directory) {
  const RetentionPolicy policy{.keep_checkpoint_max = kKept};
  if (pruner == Pruner::manager) return TimedPasses(open_posix_storage, directory, policy).run();
  return seconds_for([&] {
    prune_any_layout(local_env(open_posix_storage), directory, policy, Trust::names,
                     PruneMode::remove);
  });
}

void big_delete(benchmark::State& state, Place place, Pruner pruner) {
  std::vector<double> ours;
  std::vector<double> theirs;
  for ([[maybe_unused]] auto iteration : state) {
    const SampleDirectory pruned(place, pruner);
    ours.push_back(seconds_to_prune(pruner, pruned.path()));
    state.SetIterationTime(ours.back());
    const SampleDirectory removed(place, pruner);
    theirs.push_back(seconds_for([&] { remove_with_rm(removed.path()); }));
    if (!pruned.holds_last(kKept) || !removed.holds_last(kKept)) {
      state.SkipWithError("the wrong checkpoints are left");
      return;
    }
    state.SetLabel(pruned.label());
  }
  state.counters["median_ms"] = 1e3 * median(ours);
  state.counters["rm_rf_ms"] = 1e3 * median(theirs);
  state.counters["times_rm_rf"] = median(theirs) / median(ours);
}

template <int Iterations>
void timed(benchmark::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(Iterations)->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(idle_pass, memory, Place::memory)->Apply(timed<200>);
BENCHMARK_CAPTURE(idle_pass, disk, Place::disk)->Apply(timed<200>);
BENCHMARK_CAPTURE(pass_that_evaluates, memory, Place::memory)->Apply(timed<50>);
BENCHMARK_CAPTURE(pass_that_evaluates, disk, Place::disk)->Apply(timed<50>);
BENCHMARK_CAPTURE(big_delete, memory, Place::memory, Pruner::manager)->Apply(timed<3>);
BENCHMARK_CAPTURE(big_delete, disk, Place::disk, Pruner::manager)->Apply(timed<1>);
BENCHMARK_CAPTURE(big_delete, command_memory, Place::memory, Pruner::command)->Apply(timed<3>);
BENCHMARK_CAPTURE(big_delete, command_disk, Place::disk, Pruner::command)->Apply(timed<1>);

}  // namespace
}  // namespace derail::bench
