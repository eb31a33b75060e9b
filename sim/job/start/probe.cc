#include "sim/job/start/probe.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <set>
#include <thread>

#include "model/env/error.h"
#include "model/env/files.h"
#include "model/os/interrupts.h"
#include "model/os/temporary_directory.h"
#include "model/text/json.h"
#include "model/text/words.h"
#include "sim/process/isolation.h"
#include "sim/process/paths.h"

namespace derail::sim::job {
namespace {

constexpr std::chrono::minutes kTimeToFirstRank{10};
constexpr std::chrono::minutes kTimeToNextRank{2};
constexpr std::chrono::milliseconds kPauseOfProbe{20};
constexpr std::size_t kProbeOutputShownBytes = 4000;

int supervise_probe(const Executable& program, const std::string& name, bool allows_network,
                    const JobFolders& folders, const std::string& own) {
  // Should derail be killed, this process outlives it for long enough to clear up.
  const pid_t derail = ::getppid();
  ::prctl(PR_SET_PDEATHSIG, 0);
  std::thread([&folders, derail] {
    while (::getppid() == derail) std::this_thread::sleep_for(5 * kPauseOfProbe);
    clear_up_after(derail, folders);
    ::_exit(1);
  }).detach();
  Layer changes(own + "/private");
  Layer caches(folders.caches());
  Layer shared_memory(own + "/shm");
  FileView view(folders.zones(changes, caches, shared_memory));
  const int status = supervise(
      program, name,
      {[&](pid_t /*thread*/) -> FileView& { return view; },
       {folders.scratch, folders.temporary},
       allows_network,
       [](pid_t /*thread*/, const std::string& refusal) { fmt::println(stderr, "{}", refusal); }});
  clear_up_after(derail, folders);
  return status;
}

/// Makes a family of what the Pythons tell.
class Reports {
 public:
  Reports(const Variables& base, const std::string& own)
      : base_(base), changes_(own + "/private") {}

  void add(const Json& report, Probed& probed) {
    if (report.contains("refused")) throw UsageError(report["refused"].get<std::string>());
    probed.machines = std::max(probed.machines, report.value("machines", 1));
    if (!indexes_.contains(report["id"])) {
      indexes_[report["id"]] = probed.family.size();
      probed.family.push_back(python_of(report));
    }
    if (!report.contains("rank") || !ranks_.insert(report["rank"].get<int>()).second) return;
    probed.family[indexes_[report["id"]]].rank = report["rank"];
    probed.gpus = report["gpus"];
    size_ = report["size"];
  }

  int ranks() const { return static_cast<int>(ranks_.size()); }
  int size() const { return size_; }
  bool has_all_ranks() const { return ranks() == size_ && *ranks_.rbegin() == size_ - 1; }

 private:
  SeenPython python_of(const Json& report) const {
    SeenPython seen{.program = {report["python"], report["arguments"], {}, report["directory"]},
                    .label = report["label"],
                    .is_grandchild = report["is_grandchild"],
                    .is_installed = report["is_installed"],
                    .is_spawned = report["is_spawned"]};
    if (const auto parent = indexes_.find(report["parent"]); parent != indexes_.end()) {
      seen.parent = parent->second;
    }
    const auto note_file = [&](const std::string& word) {
      const std::string name = word.substr(word.find('=') + 1);
      const std::string path = name.starts_with('/') ? name : seen.program.directory + "/" + name;
      const std::optional<RealFile> file = look_at(changes_.real(canonical_path(path)));
      if (file && file->kind == EntryKind::file) seen.written_files.insert(canonical_path(path));
    };
    std::ranges::for_each(seen.program.arguments, note_file);
    for (const auto& [name, value] : report["variables"].items()) {
      // JSON cannot hold all bytes, and no command changes such a value.
      if (!value.is_null()) note_file(seen.program.variables[name] = value);
      if (value.is_null() && base_.contains(name)) seen.program.variables[name] = base_.at(name);
    }
    return seen;
  }

  const Variables& base_;
  Layer changes_;
  std::map<std::string, std::size_t> indexes_;
  std::set<int> ranks_;
  int size_ = -1;
};

/// A pipe, since a report may hold secrets.
Descriptor make_inbox(const std::string& path) {
  Descriptor inbox(::mkfifo(path.c_str(), 0600) == 0
                       ? ::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC)
                       : -1);
  if (inbox.get() < 0) fail_in_scratch("make a pipe", errno);
  return inbox;
}

std::vector<Json> take_reports(const Descriptor& inbox, std::string& unread) {
  std::array<char, 64 << 10> buffer;
  for (ssize_t count = 0; (count = ::read(inbox.get(), buffer.data(), buffer.size())) > 0;) {
    unread.append(buffer.data(), count);
  }
  std::vector<Json> reports;
  for (std::size_t end = 0; (end = unread.find('\n')) != std::string::npos;) {
    reports.push_back(parse_json(unread.substr(0, end), "a report of the command's Python"));
    unread.erase(0, end + 1);
  }
  return reports;
}

std::string end_of_output(const Subprocess& process, const JobFolders& folders) {
  std::string output = folders.in_users_terms(process.output());
  if (output.size() > kProbeOutputShownBytes) {
    output.erase(0, output.find('\n', output.size() - kProbeOutputShownBytes) + 1);
  }
  return output;
}

}  // namespace

bool names_several_gpus(const Variables& variables) {
  const auto visible = variables.find("CUDA_VISIBLE_DEVICES");
  return visible != variables.end() && visible->second.find(',') != std::string::npos;
}

Probed probe(const Words& command, const ProbeOptions& options, const JobFolders& folders) {
  const TemporaryDirectory own("probe", folders.scratch);
  const Descriptor inbox = make_inbox(own / "reports");
  Probed probed{.command = {{}, command, own_variables(), folders.working}};
  const Variables& base = probed.command.variables;
  Variables added = forced_variables(options.surroundings);
  added["TMPDIR"] = folders.shared_temporary();
  added["DERAIL_GPUS"] = std::to_string(options.gpus);
  added[std::string(kPythonPathVariable)] = write_own_python(own.path());
  added["DERAIL_PROBE"] = dump_json(
      {{"reports", own / "reports"},
       {"gpu", options.surroundings.on_gpu},
       {"has_nproc", options.has_nproc},
       {"local_rank", base.contains("LOCAL_RANK") ? Json(base.at("LOCAL_RANK")) : Json()}});
  Subprocess process(
      {command, assignments(added), folders.working, true, [&](const Executable& program) {
         return supervise_probe(program, command[0], options.surroundings.allows_network, folders,
                                own.path());
       }});
  process.close_input();

  Reports reports(base, own.path());
  std::string unread;
  for (Deadline deadline = deadline_in(kTimeToFirstRank);;) {
    const std::optional<int> status = process.wait(deadline_in(kPauseOfProbe));
    if (interrupted()) throw Error("interrupted.");
    for (const Json& report : take_reports(inbox, unread)) {
      reports.add(report, probed);
      if (reports.has_all_ranks()) return probed;
      if (reports.ranks() > 0) deadline = deadline_in(kTimeToNextRank);
      SeenPython& first = probed.family[0];
      if (options.stops_at_script && !first.is_installed && only_starts(command, first.program) &&
          (options.has_nproc || !names_several_gpus(first.program.variables))) {
        first.rank = 0;
        probed.has_stopped_at_script = true;
        return probed;
      }
    }
    if (!status && std::chrono::steady_clock::now() < deadline) continue;
    probed.status = status;
    probed.output = end_of_output(process, folders);
    require_supervised(probed.output);
    if (status) return probed;
    throw UsageError(
        reports.ranks() == 0
            ? fmt::format("the command has not begun to train after {} minutes. It printed:\n{}",
                          kTimeToFirstRank.count(), probed.output)
            : fmt::format("the command starts only {} of its {}. Let it start them all, or "
                          "have torchrun start them. It printed:\n{}",
                          reports.ranks(), counted(reports.size(), "rank"), probed.output));
  }
}

}  // namespace derail::sim::job
