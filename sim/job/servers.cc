#include "sim/job/servers.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>

#include "model/env/error.h"
#include "model/os/exec.h"
#include "model/os/interrupts.h"
#include "sim/process/isolation.h"

namespace derail::sim::job {
namespace {

constexpr std::chrono::minutes kImportLimit{10};
/// Each costs the job's imports once more.
constexpr int kHashSeeds = 2;
constexpr std::string_view kRefusal = "derail refuses: ";
constexpr std::string_view kStartServer =
    "import json, sys; job = json.loads(sys.argv[1]); sys.path.insert(0, job['scratch']); "
    "from derail_rank.server import main; main(job)";

/// What one process group of the servers sees. sim/job/python/early_imports.py looks for the layer.
struct ServerFiles {
  ServerFiles(const JobFolders& folders, const std::string& own, pid_t group)
      : changes(fmt::format("{}/imports-{}", own, group)),
        caches(folders.caches()),
        shared_memory(own + "/shm"),
        view(folders.zones(changes, caches, shared_memory)) {}

  Layer changes, caches, shared_memory;
  FileView view;
};

int supervise_servers(const Executable& program, const std::string& name, bool allows_network,
                      const JobFolders& folders, const std::string& own) {
  // Should derail be killed, this process outlives it for long enough to clear up.
  const pid_t derail = ::getppid();
  ::prctl(PR_SET_PDEATHSIG, 0);
  std::map<pid_t, ServerFiles> groups;
  const auto files_of = [&](pid_t thread) -> ServerFiles& {
    const pid_t group = ::getpgid(thread);
    return groups.try_emplace(group, folders, own, group).first->second;
  };
  const int status = supervise(program, name,
                               {[&](pid_t thread) -> FileView& { return files_of(thread).view; },
                                {folders.scratch, folders.temporary},
                                allows_network,
                                [&](pid_t thread, const std::string& /*refusal*/) {
                                  files_of(thread).changes.make_way("/");
                                }});
  clear_up_after(derail, folders);
  return status;
}

Json changes_as_json(const Variables& from, const Variables& to) {
  Json json = Json::object();
  for (const auto& [name, value] : changes(from, to)) json[name] = value ? Json(*value) : Json();
  return json;
}

Variables common_variables(const std::vector<Program>& ranks) {
  Variables common = ranks[0].variables;
  for (const Program& rank : ranks) {
    for (const auto& [name, value] : changes(ranks[0].variables, rank.variables))
      common.erase(name);
  }
  return common;
}

/// What sim/job/python/start needs to know in one rank.
Json start_as_json(const JobStart& start, int rank) {
  const Program& own = start.ranks[rank];
  Json json = {{"arguments", own.arguments},
               {"directory", own.directory},
               {"has_shell", start.parent && start.parent->python.empty()},
               {"is_guess", start.is_guess},
               {"stand_ins", Json::array()}};
  for (const StandIn& each : start.stand_ins) {
    json["stand_ins"].push_back(
        {{"label", each.label}, {"arguments", each.program.arguments}, {"ranks", each.ranks}});
  }
  if (const StandIn* stand_in = start.stand_in_of(rank)) {
    const auto names = std::views::keys(stand_in->program.variables);
    json["stand_in"] = {{"arguments", stand_in->program.arguments},
                        {"names", Words(names.begin(), names.end())},
                        {"is_launcher", stand_in->is_launcher},
                        {"directory", stand_in->program.directory},
                        {"changes", changes_as_json(stand_in->program.variables, own.variables)}};
  }
  if (start.parent && rank == 0) {
    json["parent"] = {{"arguments", start.parent->arguments},
                      {"directory", start.parent->directory},
                      {"changes", changes_as_json(own.variables, start.parent->variables)}};
  }
  return json;
}

}  // namespace

std::string hash_seed(const Program& program, int rank, int job) {
  const auto own = program.variables.find("PYTHONHASHSEED");
  const bool is_fixed =
      own != program.variables.end() && !own->second.empty() && own->second != "random";
  return is_fixed ? own->second : std::to_string((rank + job - 1) % kHashSeeds);
}

Servers::Servers(JobStart start, const Words& hints, const Surroundings& surroundings,
                 const JobFolders& folders)
    : start_(std::move(start)),
      surroundings_(surroundings),
      own_(std::make_shared<TemporaryDirectory>("servers", folders.scratch)),
      injected_(write_own_python(own_->path())),
      folders_{.derail = *own_ / "", .working = folders.working + "/"} {
  std::map<std::string, int> ranks_by_seed;
  for (int rank = 0; rank < ranks(); ++rank) {
    std::set<std::string> seeds;
    for (int job = 1; job <= kHashSeeds; ++job)
      seeds.insert(hash_seed(start_.ranks[rank], rank, job));
    for (const std::string& seed : seeds) ++ranks_by_seed[seed];
  }
  for (const auto& [seed, count] : ranks_by_seed) hash_seeds_.push_back(seed);
  for (std::size_t index = 0; index < hash_seeds_.size(); ++index) {
    processes_->emplace_back(options_for(index, hints, folders));
  }
  for (std::size_t index = 0; index < hash_seeds_.size(); ++index) {
    await_imports((*processes_)[index], ranks_by_seed[hash_seeds_[index]], folders);
  }
}

std::optional<Servers> Servers::for_one_rank() const {
  if (!start_.is_resizable) return std::nullopt;
  Servers alone = *this;
  alone.start_ = resized(start_, 1, 1);
  alone.variables_ = changes_as_json(start_.ranks[0].variables, alone.start_.ranks[0].variables);
  return alone;
}

std::size_t Servers::index_of(int rank, int job) const {
  return std::ranges::find(hash_seeds_, hash_seed(start_.ranks[rank], rank, job)) -
         hash_seeds_.begin();
}

SubprocessOptions Servers::options_for(std::size_t index, const Words& hints,
                                       const JobFolders& folders) const {
  Variables forced = forced_variables(surroundings_);
  forced["DERAIL_GPUS"] = std::to_string(start_.gpus);
  forced["PYTHONHASHSEED"] = hash_seeds_[index];
  Variables common = common_variables(start_.ranks);
  Json job = {{"scratch", own_->path()}, {"injected", injected_},       {"index", index},
              {"hints", hints},          {"gpu", surroundings_.on_gpu}, {"forced", forced},
              {"ranks", Json::array()},  {"unset", Json::array()}};
  if (start_.parent && !start_.parent->python.empty()) job["parent"] = start_.parent->arguments;
  for (int rank = 0; rank < ranks(); ++rank) {
    std::set<std::size_t> indexes;
    for (int number = 1; number <= kHashSeeds; ++number) indexes.insert(index_of(rank, number));
    if (!indexes.contains(index)) continue;
    Json own = changes_as_json(common, start_.ranks[rank].variables);
    for (const auto& [name, value] : forced) own.erase(name);
    // The first job tells all of its rank's servers what it has imported.
    job["ranks"].push_back({{"rank", rank},
                            {"variables", own},
                            {"arguments", start_.ranks[rank].arguments},
                            {"tells", index_of(rank, 1) == index ? Json(indexes) : Json::array()}});
  }
  for (const auto& [name, value] : forced) common[name] = value;
  common["TMPDIR"] = folders.shared_temporary();
  for (const auto& [name, value] : changes(own_variables(), common)) {
    if (!value) job["unset"].push_back(name);
  }
  const Program& first = start_.ranks[0];
  // A shell script may make it in each job.
  const std::string directory = look_at(first.directory) ? first.directory : folders.working;
  SubprocessOptions options{first.python, assignments(common), directory};
  options.arguments.insert(options.arguments.end(),
                           {"-c", std::string(kStartServer), dump_json(job)});
  options.supervisor = [this, &folders](const Executable& program) {
    return supervise_servers(program, start_.ranks[0].python[0], allows_network(), folders,
                             own_->path());
  };
  return options;
}

void Servers::await_imports(Subprocess& process, int ranks, const JobFolders& folders) {
  const Deadline deadline = deadline_in(kImportLimit);
  for (int ready = 0; ready < ranks;) {
    const std::optional<std::string> line = process.read_line(deadline);
    if (interrupted()) throw Error("interrupted.");
    if (!line) {
      process.wait(deadline_in(std::chrono::seconds(1)));
      const std::string output = folders.in_users_terms(process.output());
      require_supervised(output);
      throw Error(fmt::format(
          "{} could not do the job's imports. It must be Python 3.9 or later, with torch 2.6 or "
          "later. It printed:\n{}",
          start_.ranks[0].python[0], output));
    }
    // A wrapper around Python may print lines of its own.
    if (line->starts_with(kRefusal)) throw UsageError(line->substr(kRefusal.size()));
    if (!line->starts_with("{\"libraries\":")) continue;
    const Json told = parse_json(*line, "a server");
    folders_.libraries = told["libraries"].get<Words>();
    for (const Json& own : told["own"]) folders_.installed.insert(own.get<std::string>());
    ++ready;
  }
}

NewRank Servers::fork_rank(int rank, int job, Json order) const {
  const auto lost = [&] {
    return Error(fmt::format("the server of rank {} has died, or cannot fork", rank));
  };
  order.update(
      {{"start", start_as_json(start_, rank)}, {"size", ranks()}, {"variables", variables_}});
  // The path of a socket may be only 107 bytes long.
  const Descriptor folder(::open(own_->path().c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path, "/proc/self/fd/{}/orders-{}-{}", folder.get(),
                 index_of(rank, job), rank);
  Descriptor connection(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const std::string line = dump_json(order) + "\n";
  if (::connect(connection.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      ::send(connection.get(), line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) {
    throw lost();
  }
  std::array<char, 32> reply{};
  ssize_t count = 0;
  while ((count = ::recv(connection.get(), reply.data(), reply.size() - 1, 0)) < 0 &&
         errno == EINTR) {
  }
  if (count <= 0) throw lost();
  return {static_cast<pid_t>(std::strtol(reply.data(), nullptr, 10)), std::move(connection)};
}

}  // namespace derail::sim::job
