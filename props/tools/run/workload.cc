#include "props/tools/run/workload.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/env/error.h"
#include "model/text/words.h"
#include "props/tools/run/checks/check.h"

namespace derail::props::job {
namespace {

constexpr std::size_t kMostWords = 10'000;

std::vector<std::string> read_words(const JsonView& list) {
  std::vector<std::string> words;
  for (const JsonView& word : list.items(kMostWords)) words.push_back(word.string());
  return words;
}

void read_cluster(const JsonView& view, JobSpec& job) {
  job.machines = static_cast<int>(view.integer_or("nodes", 0, 1, kMaxRanks));
  const auto& kinds = sim::job::kStorageKinds;
  const std::string storage = view.string_or("storage", "shared");
  const auto* const kind = std::ranges::find(kinds, storage);
  if (kind == kinds.end()) {
    view["storage"].fail(unknown_word("storage", storage, {kinds.begin(), kinds.end()}));
  }
  job.storage = static_cast<sim::job::StorageKind>(kind - kinds.begin());
  if (const auto counts = view.find("resume_nproc")) {
    for (const JsonView& count : counts->items(kMaxResumeCounts)) {
      job.resume_ranks.insert(static_cast<int>(count.integer(1, kMaxRanks)));
    }
  }
}

int read_restart_ranks(const JsonView& view, const JobSpec& job, const Check* watcher) {
  if (!view.find("restart_nproc")) return kSameRanks;
  const auto ranks = static_cast<int>(view["restart_nproc"].integer(1, kMaxRanks));
  if (!job.resume_ranks.contains(ranks)) view["restart_nproc"].fail("it is not among resume_nproc");
  if (watcher == nullptr || !watcher->watch(job).observation.states) {
    view["restart_nproc"].fail(R"(it needs "states": true)");
  }
  return ranks;
}

const Check* read_watcher(const JsonView& view, const JobSpec& job, int jobs) {
  const Check* watcher = nullptr;
  for (const Check* check : all_checks()) {
    const Watch watch = check->watch(job);
    if (watch.key.empty() || !view.boolean_or(watch.key, false)) continue;
    if (watcher != nullptr) {
      view[watch.key].fail(fmt::format("it needs a run without {}", watcher->watch(job).key));
    }
    if (jobs > watch.most_jobs) {
      view[watch.key].fail("it needs a run of at most " + counted(watch.most_jobs, "job"));
    }
    watcher = check;
  }
  // Before there was the key "forms", a run of the gradients check compared the two forms as well.
  const std::string cause = view.string_or("cause", "update-differs");
  if (view.boolean_or("gradients", false) && job.other_ranks != 0 && !view.find("forms") &&
      cause == "update-differs") {
    return *std::ranges::find(all_checks(), "same-as", &Check::name);
  }
  return watcher;
}

}  // namespace

bool JobSpec::has_braces() const {
  return std::ranges::any_of(
      command, [](const std::string& word) { return word.find("{}") != std::string::npos; });
}

void require_one_disk(const JobSpec& job) {
  if (job.storage != sim::job::StorageKind::local) return;
  throw UsageError("derail cannot cut the power of local disks. Try that with shared storage.");
}

Json to_json(const Workload& workload) {
  const JobSpec& job = workload.job;
  Json json = {{"command", job.command}};
  if (job.ranks != 0) json["nproc"] = job.ranks;
  if (!job.directory.empty()) json["dir"] = job.directory;
  if (!job.resume_arguments.empty()) json["resume_args"] = job.resume_arguments;
  if (job.time_limit != JobSpec().time_limit) json["job_timeout_ms"] = job.time_limit.count();
  if (job.on_gpu) json["gpu"] = true;
  if (!job.other_arguments.empty()) json["same_as"] = job.other_arguments;
  if (job.other_ranks > 0) json["same_as_nproc"] = job.other_ranks;
  if (!job.secrets.empty()) json["secrets"] = job.secrets;
  if (job.machines != 0) json["nodes"] = job.machines;
  if (job.storage != JobSpec().storage) {
    json["storage"] = sim::job::kStorageKinds[static_cast<std::size_t>(job.storage)];
  }
  if (!job.resume_ranks.empty()) json["resume_nproc"] = job.resume_ranks;
  if (workload.restart_ranks != kSameRanks) json["restart_nproc"] = workload.restart_ranks;
  json["jobs"] = workload.jobs;
  if (workload.watcher != nullptr) json[workload.watcher->watch(job).key] = true;
  if (job.other_ranks != 0 && json.contains("gradients")) json["forms"] = false;
  if (!workload.cause.empty()) json["cause"] = workload.cause;
  if (!workload.place.empty()) json["place"] = workload.place;
  return json;
}

Workload read_workload(const JsonView& view) {
  std::vector<std::string_view> keys = {
      "command", "nproc",   "dir",          "resume_args",   "job_timeout_ms", "gpu",
      "jobs",    "cause",   "same_as",      "same_as_nproc", "secrets",        "place",
      "nodes",   "storage", "resume_nproc", "restart_nproc"};
  for (const Check* check : all_checks()) {
    if (!check->watch({}).key.empty()) keys.push_back(check->watch({}).key);
  }
  view.allow_only(keys);
  JobSpec job{read_words(view["command"]),
              static_cast<int>(view.integer_or("nproc", 0, 1, kMaxRanks)),
              view.string_or("dir", "")};
  if (job.command.empty()) view["command"].fail("it is empty");
  if (const auto words = view.find("resume_args")) job.resume_arguments = read_words(*words);
  job.time_limit = std::chrono::milliseconds(
      view.integer_or("job_timeout_ms", job.time_limit.count(), 1, std::int64_t{1} << 40));
  job.on_gpu = view.boolean_or("gpu", false);
  if (const auto words = view.find("same_as")) job.other_arguments = read_words(*words);
  job.other_ranks = static_cast<int>(view.integer_or("same_as_nproc", 0, 1, kMaxRanks));
  if (job.other_ranks == 0 && view.find("same_as")) job.other_ranks = kSameRanks;
  if (const auto names = view.find("secrets")) {
    for (const std::string& name : read_words(*names)) job.secrets.insert(name);
  }
  read_cluster(view, job);
  const auto jobs = static_cast<int>(view.integer_or("jobs", 1, 1, kMaxJobsInRun));
  const Check* watcher = read_watcher(view, job, jobs);
  const int restart_ranks = read_restart_ranks(view, job, watcher);
  return {std::move(job), jobs, watcher, view.string_or("cause", ""), view.string_or("place", ""),
          restart_ranks};
}

}  // namespace derail::props::job
