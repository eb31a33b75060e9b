// What prune() costs its caller, and how many requests a pass makes of an object store.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "bench/prune/sample.h"
#include "bench/support/timing.h"

namespace derail::bench {
namespace {

using namespace std::chrono_literals;

struct Bucket {
  Duration latency{};
  std::mutex mutex;
  std::map<std::string, std::string> objects;
  std::atomic<int> lists = 0;
  std::atomic<int> gets = 0;
  std::atomic<int> puts = 0;
  std::atomic<int> deletes = 0;
};

class ObjectReader final : public Reader {
 public:
  ObjectReader(Bucket& bucket, std::string bytes) : bucket_(bucket), bytes_(std::move(bytes)) {}
  std::uint64_t size() const override { return bytes_.size(); }
  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    ++bucket_.gets;
    return bytes_.copy(into.data(), into.size(), offset);
  }

 private:
  Bucket& bucket_;
  std::string bytes_;
};

class ObjectWriter final : public Writer {
 public:
  explicit ObjectWriter(std::function<void(std::string)> put) : put_(std::move(put)) {}
  std::size_t write(std::string_view bytes) override {
    bytes_ += bytes;
    return bytes.size();
  }
  void sync() override {}
  void close() override { put_(std::move(bytes_)); }

 private:
  std::function<void(std::string)> put_;
  std::string bytes_;
};

/// In memory, with as much of an object store as a pass uses. It counts requests as S3 would.
class CountingStore final : public ObjectStore {
 public:
  explicit CountingStore(Bucket& bucket) : bucket_(bucket) {}

  std::vector<ObjectInfo> list_keys(const std::string& prefix) override {
    const auto lock = request();
    std::vector<ObjectInfo> keys;
    for (auto at = bucket_.objects.lower_bound(prefix);
         at != bucket_.objects.end() && at->first.starts_with(prefix); ++at) {
      keys.push_back({at->first, at->second.size()});
    }
    bucket_.lists += std::max<int>(1, (keys.size() + kKeysPerPage - 1) / kKeysPerPage);
    return keys;
  }
  std::unique_ptr<Reader> open(const std::string& path) override {
    const auto lock = request();
    return std::make_unique<ObjectReader>(bucket_, bucket_.objects.at(path));
  }
  std::vector<KeyFailure> remove_keys(std::span<const std::string> keys) override {
    if (keys.size() > kMaxKeysPerDelete) refuse("delete");
    const auto lock = request();
    ++bucket_.deletes;
    for (const std::string& key : keys) bucket_.objects.erase(key);
    return {};
  }
  std::unique_ptr<Writer> create(const std::string& path) override {
    return std::make_unique<ObjectWriter>([this, path](std::string bytes) {
      const auto lock = request();
      ++bucket_.puts;
      bucket_.objects[path] = std::move(bytes);
    });
  }
  void put_if_absent(const std::string& key, std::string_view bytes) override {
    const auto lock = request();
    ++bucket_.puts;
    if (!bucket_.objects.emplace(key, bytes).second) refuse("a second put");
  }

  std::optional<FileStatus> stat(const std::string& /*path*/) override { refuse("stat"); }
  std::vector<Entry> list(const std::string& /*directory*/) override { refuse("list"); }

 private:
  static constexpr std::size_t kKeysPerPage = 1000;

  [[noreturn]] static void refuse(std::string_view call) {
    throw StorageError(StorageCode::denied, call, "", "this pass should not need it");
  }
  std::unique_lock<std::mutex> request() {
    std::this_thread::sleep_for(bucket_.latency);
    return std::unique_lock(bucket_.mutex);
  }

  Bucket& bucket_;
};

StorageFactory storage_of(Bucket& bucket) {
  return [&bucket] { return std::make_unique<CountingStore>(bucket); };
}

void prune_call_with_a_pass_pending(benchmark::State& state) {
  Bucket bucket{.latency = 100ms};
  CheckpointManager manager(local_env(storage_of(bucket)), {.model_dir = "run"});
  const auto start = std::chrono::steady_clock::now();
  for ([[maybe_unused]] auto iteration : state) manager.prune();
  const auto most_passes = (std::chrono::steady_clock::now() - start) / bucket.latency + 3;
  if (!manager.close()->ok() || bucket.lists > most_passes) {
    state.SkipWithError("requests did not coalesce");
  }
  state.SetLabel("each storage call takes 100 ms");
}
BENCHMARK(prune_call_with_a_pass_pending)->UseRealTime();

void prune_call_that_wakes_the_worker(benchmark::State& state) {
  // Many managers take turns, so that each has finished its slow pass when its turn comes again.
  constexpr int kManagers = 50;
  Bucket bucket{.latency = 100ms};
  std::deque<CheckpointManager> managers;
  while (managers.size() < kManagers) {
    managers.emplace_back(local_env(storage_of(bucket)), ManagerOptions{.model_dir = "run"});
  }
  std::vector<double> seconds;
  for ([[maybe_unused]] auto iteration : state) {
    CheckpointManager& manager = managers[seconds.size() % kManagers];
    manager.wait_for_prune();
    std::this_thread::sleep_for(2ms);
    state.SetIterationTime(seconds.emplace_back(seconds_for([&] { manager.prune(); })));
  }
  for (CheckpointManager& manager : managers) manager.wait_for_prune();
  if (bucket.lists != std::ssize(seconds)) state.SkipWithError("a request got no pass");
  std::ranges::sort(seconds);
  state.counters["p50_us"] = 1e6 * seconds[seconds.size() / 2];
  state.counters["p99_us"] = 1e6 * seconds[seconds.size() * 99 / 100];
  state.SetLabel("each storage call takes 100 ms");
}
BENCHMARK(prune_call_that_wakes_the_worker)
    ->UseManualTime()
    ->Iterations(1000)
    ->Unit(benchmark::kMicrosecond);

void big_delete_on_objects(benchmark::State& state) {
  Bucket bucket;
  make_sample("run",
              [&](const std::string& key, std::string_view bytes) { bucket.objects[key] = bytes; });
  const std::size_t before = bucket.objects.size();
  TimedPasses passes(storage_of(bucket), "run", {.keep_checkpoint_max = kKept});
  for ([[maybe_unused]] auto iteration : state) state.SetIterationTime(passes.run());
  // With the eval file and the generation.
  if (!passes.report().ok() || bucket.objects.size() != kKept * kFilesPerCheckpoint + 2) {
    state.SkipWithError("the wrong keys are left: " + passes.report().error);
  }
  state.counters["keys_deleted"] = static_cast<double>(before + 1 - bucket.objects.size());
  state.counters["delete_requests"] = bucket.deletes.load();
  state.counters["list_requests"] = bucket.lists.load();
  state.counters["get_requests"] = bucket.gets.load();
  state.counters["put_requests"] = bucket.puts.load();
  state.SetLabel("in memory");
}
BENCHMARK(big_delete_on_objects)->UseManualTime()->Iterations(1)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace derail::bench
