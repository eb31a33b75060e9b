#include "tests/model/checkpoint/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/format/names.h"
#include "model/env/files.h"

namespace derail::testing {
namespace {

std::string file_of(int rank) { return fmt::format("rank-{}", rank); }

std::string payload(Step step, int rank, char version) {
  return fmt::format("{} is step {} of rank {}", version, step, rank);
}

void collect(Storage& storage, const std::string& directory, std::vector<std::string>& paths) {
  for (const Entry& entry : storage.list(directory)) {
    const std::string path = join_path(directory, entry.name);
    const std::size_t before = paths.size();
    if (entry.kind == EntryKind::directory) collect(storage, path, paths);
    if (paths.size() == before) paths.push_back(path);
  }
}

}  // namespace

CheckpointManager::WriteFiles files_of(const Env& env, Step step, char version) {
  return [=, rank = env.peers.rank()](CheckpointWriter& writer) {
    writer.write_file(file_of(rank), payload(step, rank, version));
  };
}

std::string read_version(CheckpointReader& reader) {
  const CheckpointInfo& info = reader.info();
  const char version = reader.read_file(file_of(0), 100).front();
  for (int rank = 0; rank < info.world_size; ++rank) {
    EXPECT_EQ(reader.read_file(file_of(rank), 100), payload(info.step, rank, version));
  }
  return fmt::format("{}{}", info.step, version);
}

void Job::save_each(const Steps& steps) const {
  for (const Step step : steps) save(step);
}

std::string Job::restore(const RestoreOptions& options) const {
  std::string version;
  const auto read = [&](CheckpointReader& reader) { version = read_version(reader); };
  return manager.restore(read, options) ? version : "nothing";
}

void Cluster::keep_with_best(std::int64_t count) {
  keep(count);
  options.retention.exporter_type = ExporterType::best;
}

void Cluster::start(int ranks, Main main) {
  world.start_ranks(ranks, [this, main = std::move(main)](const Env& env) {
    CheckpointManager manager(env, options);
    main({manager, env});
  });
}

sim::Ending Cluster::finish() {
  sim::Ending ending = world.run();
  EXPECT_EQ(ending.deadlock, std::nullopt);
  EXPECT_EQ(ending.mismatch, std::nullopt);
  for (const sim::ProcessStatus& process : ending.processes) {
    EXPECT_NE(process.exit, sim::Exit::crashed) << process.error;
  }
  return ending;
}

sim::Ending Cluster::try_run(int ranks, Main main) {
  start(ranks, std::move(main));
  return finish();
}

void Cluster::run(Main main, int ranks) {
  EXPECT_EQ(try_run(ranks, std::move(main)).problems(), "");
}

void Cluster::aside(const Main& main, int machine) {
  world.start_process("aside", machine, [&](const Env& env) {
    CheckpointManager manager(env, {.model_dir = options.model_dir, .block_bytes = 8});
    main({manager, env});
  });
  EXPECT_EQ(finish().problems(), "");
}

PruneReport Cluster::prune() {
  PruneReport report;
  run([&](const Job& job) {
    job.manager.prune();
    report = job.manager.close().value();
  });
  return report;
}

void Cluster::prepare(const Steps& steps) {
  aside([&](const Job& job) { job.save_each(steps); });
}

void Cluster::plant(const std::string& name, const std::string& bytes) {
  world.disk().plant_file(path(name), bytes);
  // Long enough for an NFS client to forget what it has cached.
  aside([](const Job& job) { job.env.tasks.sleep(std::chrono::minutes(2)); });
}

std::string Cluster::path(const std::string& name) const {
  return join_path(options.model_dir, name);
}

std::string Cluster::bytes(const std::string& path) {
  return read_file(*world.disk().inspect(), path, 1 << 20);
}

Survey Cluster::survey() {
  Survey survey;
  aside([&](const Job& job) { survey = survey_directory(job.env, options.model_dir); });
  return survey;
}

Steps Cluster::steps() {
  Steps steps;
  for (const CheckpointInfo& checkpoint : survey().complete()) steps.push_back(checkpoint.step);
  return steps;
}

std::string Cluster::restored() {
  std::string version;
  aside([&](const Job& job) { version = job.restore(); });
  return version;
}

std::vector<std::string> Cluster::paths(const std::string& directory) {
  std::vector<std::string> paths;
  collect(*world.disk().inspect(), directory.empty() ? options.model_dir : directory, paths);
  std::ranges::sort(paths);
  return paths;
}

std::vector<std::string> Cluster::debris() {
  std::vector<std::string> found = paths();
  std::erase(found, path(std::string(kEvalFileName)));
  std::erase(found, path(std::string(kGenerationName)));
  for (const CheckpointInfo& checkpoint : survey().complete()) {
    const SaveId save = id_of(checkpoint);
    std::erase(found, join_path(checkpoint.path, "manifest.json"));
    std::erase(found, join_path(checkpoint.path, manifest_name(save)));
    std::erase_if(found, [&](const std::string& path) {
      return path.starts_with(join_path(checkpoint.path, folder_name(save)));
    });
  }
  if (allows_fences) {
    std::erase_if(found, [&](const std::string& path) {
      return !path.ends_with('/') && path.ends_with(".json") && bytes(path) == "fenced\n";
    });
  }
  return found;
}

std::string Cluster::log() const {
  std::string text;
  for (const sim::LogLine& line : world.log_lines()) text += line.message + "\n";
  return text;
}

int sweep(sim::Profile profile, sim::Effect effect, const std::string& task,
          const std::function<void(Cluster&)>& trial) {
  for (int nth = 1; !::testing::Test::HasFailure(); ++nth) {
    SCOPED_TRACE(fmt::format("{} at storage call {} of {}", sim::name_of(effect), nth, task));
    Cluster cluster(profile, {{.effect = effect, .task = task, .call = "storage", .nth = nth}},
                    nth);
    trial(cluster);
    if (!cluster.world.faults().has_struck(0)) return nth - 1;
  }
  return 0;
}

}  // namespace derail::testing
