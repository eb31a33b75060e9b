#include "sim/world.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "sim/network.h"
#include "sim/storage/disk.h"
#include "sim/strategy/strategies.h"
#include "sim/tasks.h"

namespace derail::sim {
namespace {

class SimLog final : public Log {
 public:
  SimLog(Scheduler& scheduler, std::vector<LogLine>& lines)
      : scheduler_(scheduler), lines_(lines) {}
  void write(Severity severity, std::string_view message) noexcept override {
    if (!scheduler_.caller_alive()) return;
    lines_.push_back({std::string(scheduler_.caller().process), severity, std::string(message)});
    scheduler_.record(EventKind::log, std::string(message));
  }

 private:
  Scheduler& scheduler_;
  std::vector<LogLine>& lines_;
};

}  // namespace

bool Ending::all_returned() const { return problems().empty(); }

std::optional<std::string> Ending::crash() const {
  const auto crashed = std::ranges::find(processes, Exit::crashed, &ProcessStatus::exit);
  if (crashed == processes.end()) return std::nullopt;
  // LibTorch appends a stack trace, whose addresses differ from run to run.
  return fmt::format("{} threw: {}", crashed->name,
                     crashed->error.substr(0, crashed->error.find('\n')));
}

std::string Ending::problems() const {
  if (mismatch) return *mismatch;
  if (deadlock) return *deadlock;
  std::string text;
  for (const ProcessStatus& process : processes) {
    if (process.exit == Exit::returned) continue;
    text += fmt::format("{}{} {}", text.empty() ? "" : "\n", process.name,
                        process.exit == Exit::killed ? "was killed" : "threw: " + process.error);
  }
  return text;
}

World::World(std::unique_ptr<Strategy> strategy, Profile profile, std::vector<Fault> faults)
    : profile_(profile),
      choices_(std::move(strategy)),
      faults_(std::move(faults)),
      scheduler_(choices_, trace_, faults_),
      disk_(make_disk(profile, scheduler_)),
      tasks_(make_tasks(scheduler_)),
      log_(std::make_unique<SimLog>(scheduler_, log_lines_)) {
  scheduler_.on_power_loss([this] { disk_->lose_power(); });
}

World::World(std::uint64_t seed, Profile profile, std::vector<Fault> faults)
    : World(random_strategy(seed), profile, std::move(faults)) {}

World::~World() = default;

void World::start_ranks(int world_size, Main main) {
  Network& network =
      *networks_.emplace_back(std::make_unique<Network>(scheduler_, world_size, ++groups_started_));
  const auto shared_main = std::make_shared<Main>(std::move(main));
  ranks_.clear();
  for (int rank = 0; rank < world_size; ++rank) {
    ranks_.push_back(start_member(fmt::format("rank {}", rank), rank, network, rank, shared_main));
  }
}

void World::start_process(std::string name, int machine, Main main) {
  Network& network =
      *networks_.emplace_back(std::make_unique<Network>(scheduler_, 1, ++groups_started_));
  start_member(std::move(name), machine, network, 0, std::make_shared<Main>(std::move(main)));
}

ProcessId World::start_member(std::string name, int machine, Network& network, int rank,
                              std::shared_ptr<Main> main) {
  return started_.emplace_back(scheduler_.start_process(
      std::move(name),
      [this, machine, &network, rank, main = std::move(main)] {
        SimPeers peers(network, rank);
        (*main)(Env{peers, *tasks_, *log_, [this, machine] { return disk_->connect(machine); }});
      },
      [&network, rank](Exit exit) { network.leave(rank, exit); }));
}

Ending World::run() {
  Ending ending{.deadlock = scheduler_.run()};
  for (const ProcessId process : std::exchange(started_, {})) {
    ending.processes.push_back(scheduler_.status(process));
  }
  for (const auto& network : std::exchange(networks_, {})) {
    if (network->mismatch()) ending.mismatch = network->mismatch();
  }
  return ending;
}

void World::note(std::string text) {
  scheduler_.record(EventKind::milestone, std::move(text));
  scheduler_.throw_if_killed();
}

void World::yield() { scheduler_.enter({CallGroup::task, "yield"}); }

void World::kill_ranks() {
  for (const ProcessId rank : ranks_) scheduler_.kill(rank);
}

}  // namespace derail::sim
