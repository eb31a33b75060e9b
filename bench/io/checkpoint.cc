// A durable save and a verified restore of an engine with 1 GiB of state, each in turn with its
// floor: a plain write with fsync, and a plain read. The files go under $TMPDIR.

#include <ATen/ops/arange.h>
#include <benchmark/benchmark.h>
#include <fcntl.h>
#include <torch/nn/module.h>

#include <filesystem>

#include "bench/support/timing.h"
#include "model/backends/c10d/connect.h"
#include "model/backends/storage_for.h"
#include "model/checkpoint/tensor/engine_checkpoint.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/os/descriptor.h"

namespace derail::bench {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kBytes = 1 << 30;
constexpr int kLayers = 16;
/// AdamW keeps three fp32 values for each.
constexpr std::int64_t kLayerElements = kBytes / 12 / kLayers;
constexpr int kRounds = 5;

struct Layers : torch::nn::Module {
  Layers() {
    for (int i = 0; i < kLayers; ++i) {
      register_parameter("weight" + std::to_string(i),
                         at::arange(kLayerElements, at::kFloat).mul_(i + 1).sin_());
    }
  }
};

struct Job {
  Job() {
    fs::create_directories(folder);
    train();
  }
  ~Job() {
    manager.close();
    fs::remove_all(folder);
  }

  void train() {
    engine.backward(engine.run_forward([&] {
      at::Tensor loss = layers.parameters()[0].sum();
      for (const at::Tensor& weight : layers.parameters()) loss = loss.add(weight.dot(weight));
      return loss;
    }));
    engine.step();
  }

  void drop_from_cache() const {
    for (const auto& entry : fs::recursive_directory_iterator(folder)) {
      const Descriptor file(::open(entry.path().c_str(), O_RDONLY | O_CLOEXEC));
      ::posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
    }
  }

  Env env = standalone_env(".");
  std::string folder =
      fs::temp_directory_path() / ("derail-bench-" + to_hex(env.tasks.unique_id()));
  std::string plain_file = join_path(folder, "plain");
  std::string plain_bytes = std::string(kBytes, 'x');
  std::unique_ptr<Storage> storage = env.open_storage();
  std::unique_ptr<Collectives> collectives = connect(loopback_rendezvous(1)[0]);
  Layers layers;
  Engine engine{layers, {}, *collectives, env.log};
  CheckpointManager manager{env, {.model_dir = join_path(folder, "run")}};
};

void report(benchmark::State& state, const std::vector<double>& ours,
            const std::vector<double>& floor) {
  state.SetIterationTime(median(ours));
  state.counters["floor ms"] = 1000 * median(floor);
  state.counters["% of floor"] = 100 * median(floor) / median(ours);
}

void save(benchmark::State& state) {
  Job job;
  for (auto _ : state) {
    std::vector<double> ours;
    std::vector<double> floor;
    std::vector<double> blocked;
    for (Step step = 0; step < kRounds; ++step) {
      floor.push_back(
          seconds_for([&] { write_file(*job.storage, job.plain_file, job.plain_bytes); }));
      fs::remove(job.plain_file);
      job.storage->file_system()->sync(job.folder);
      CheckpointInfo saved;
      ours.push_back(seconds_for([&] { saved = save_engine(job.manager, job.engine, step); }));
      if (!verify_checkpoint(*open_checkpoint(job.env, saved.path)).empty() ||
          saved.size_bytes < kBytes) {
        return state.SkipWithError("the checkpoint is not whole");
      }
      fs::remove_all(saved.path);
      blocked.push_back(seconds_for([&] { save_engine_async(job.manager, job.engine, step); }));
      fs::remove_all(job.manager.wait_for_save().value().path);
      job.storage->file_system()->sync(job.folder);
    }
    report(state, ours, floor);
    state.counters["async blocks ms"] = 1000 * median(blocked);
  }
}

void restore(benchmark::State& state, bool cold) {
  Job job;
  write_file(*job.storage, job.plain_file, job.plain_bytes);
  save_engine(job.manager, job.engine, 1);
  const std::uint64_t saved = job.engine.weights_digest();
  job.train();
  for (auto _ : state) {
    std::vector<double> ours;
    std::vector<double> floor;
    for (int round = 0; round < kRounds; ++round) {
      if (cold) job.drop_from_cache();
      floor.push_back(
          seconds_for([&] { read_fully(*job.storage->open(job.plain_file), 0, job.plain_bytes); }));
      ours.push_back(seconds_for([&] { restore_engine(job.manager, job.engine); }));
    }
    if (job.engine.weights_digest() != saved) return state.SkipWithError("other weights came back");
    report(state, ours, floor);
  }
}

void once(benchmark::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(save)->Apply(once);
BENCHMARK_CAPTURE(restore, cold_cache, true)->Apply(once);
BENCHMARK_CAPTURE(restore, warm_cache, false)->Apply(once);

}  // namespace
}  // namespace derail::bench
