#include "sim/job/linux/file_calls.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <span>

#include "sim/job/pattern.h"
#include "sim/process/linux/tracee.h"
#include "sim/process/paths.h"

namespace derail::sim::job {
namespace {

/// Of a call on what a rank has open already, which the isolation need not see.
bool stops_rank(SystemCall& call) {
  if (call.name == "write") call.conditions = {{.value = kStacksDescriptor, .differs = true}};
  const bool is_hubs = call.name == "pread64" || call.name == "lseek";
  if (is_hubs) call.conditions = {{0, UINT64_MAX, kHubDescriptor}};
  return is_hubs || (call.action >= Action::write && call.action <= Action::map_shared) ||
         call.action == Action::submit_aio;
}

std::optional<FileCall> descriptor_call(const Stop& stop, const RunFiles& files, int machine) {
  const Action action = stop.action();
  if (action == Action::reflink || action >= Action::map_shared) return std::nullopt;
  if (action == Action::sync_all || action == Action::sync_file_system) {
    return FileCall{.name = "fsync", .changes = true, .syncs_all = true};
  }
  const bool syncs = action == Action::sync || action == Action::sync_mapping;
  const std::string real = file_behind(stop);
  if (real.empty()) return std::nullopt;
  const std::string path = files.view(machine).path_of(real);
  // A folder of the user's is synced for the sake of the job's own entries.
  const bool is_ours =
      lies_in(real, files.layer(machine).files()) ||
      (syncs && files.view(machine).find(path, false).layer == &files.layer(machine));
  return is_ours ? std::optional(FileCall{syncs ? "fsync" : "write", path, "", true})
                 : std::nullopt;
}

std::string_view name_of(const InspectedCall& access) {
  switch (access.action) {
    case Action::open:
      if ((access.flags & (O_TRUNC | O_EXCL)) != 0) return "create";
      if ((access.flags & O_ACCMODE) == O_WRONLY || (access.flags & O_CREAT) != 0) return "append";
      return "open";
    case Action::list:
      return "list";
    case Action::truncate:
      return "write";
    case Action::make_folder:
      return "mkdir";
    case Action::make_file:
    case Action::hard_link:
    case Action::bind:
      return "create";
    case Action::unlink:
      return "unlink";
    case Action::rmdir:
      return "rmdir";
    case Action::rename:
      return "rename";
    default:
      return "stat";
  }
}

bool sets_time_to_now(const Stop& stop) {
  const std::string_view name = stop.call->name;
  if (name == "utime" || name == "utimes") return stop.arguments[1] == 0;
  if (name != "utimensat" && name != "futimesat") return false;
  if (stop.arguments[2] == 0) return true;
  std::array<timespec, 2> times{};
  Tracee(stop.thread).read(stop.arguments[2], times.data(), sizeof times);
  return name == "utimensat" && times[1].tv_nsec == UTIME_NOW;
}

/// Whether what a look at `found` shows may depend on the order of the ranks.
bool may_change(const Found& found, bool lists, const JobFolders& folders) {
  if (lies_in(found.path, folders.named) || (found.file && !found.is_original())) return true;
  const std::string pattern = name_pattern(found.path);
  if (!lists) return folders.changed.contains(pattern);
  const auto below = folders.changed.lower_bound(pattern + '/');
  return below != folders.changed.end() && below->starts_with(pattern + '/');
}

}  // namespace

const std::string& rank_filter() {
  static const std::string text = [] {
    const Filter program = make_filter(stops_rank);
    const std::span bytes(reinterpret_cast<const unsigned char*>(program.data()),
                          program.size() * sizeof program[0]);
    return fmt::format("{:02x}", fmt::join(bytes, ""));
  }();
  return text;
}

std::optional<HubCall> hub_call_of(const Stop& stop) {
  if (stop.call == nullptr || stop.arguments[0] != kHubDescriptor) return std::nullopt;
  if (stop.number == SYS_pwrite64) return HubCall::request;
  if (stop.number == SYS_pread64) return HubCall::fetch_reply;
  return stop.number == SYS_lseek ? std::optional(HubCall::read_clock) : std::nullopt;
}

std::string file_behind(const Stop& stop) {
  if (stop.action() != Action::sync_mapping) {
    return opened_path(stop.thread, stop.arguments[stop.call->first.descriptor]);
  }
  if ((stop.flags() & MS_SYNC) == 0) return {};
  const auto mapped = Tracee(stop.thread).shared_mappings(stop.arguments[0], stop.arguments[1]);
  return mapped.empty() ? "" : mapped[0];
}

bool changes_unseen(const Stop& stop, const RunFiles& files, int machine) {
  const Action action = stop.action();
  const bool maps_to_write = action == Action::map_shared && (stop.flags() & PROT_WRITE) != 0;
  return action == Action::submit_aio || ((maps_to_write || action == Action::reflink) &&
                                          lies_in(file_behind(stop), files.layer(machine).files()));
}

std::optional<FileCall> file_call_of(const Stop& stop, const std::optional<InspectedCall>& access,
                                     const RunFiles& files, int machine) {
  if (!access) return descriptor_call(stop, files, machine);
  const auto lasting = [&](const std::optional<Found>& found) {
    const bool lasts = found && found->layer == &files.layer(machine);
    // A device, such as /dev/null, is no file.
    return lasts && !(found->is(EntryKind::other) && found->is_original()) ? found->path : "";
  };
  FileCall call{std::string(name_of(*access))};
  call.path = lasting(access->action == Action::hard_link ? access->second : access->first);
  if (access->action == Action::rename) {
    call.new_path = lasting(access->second);
    const std::string& named = files.folders().named;
    call.crosses = call.path.empty() || call.new_path.empty() ||
                   lies_in(call.path, named) != lies_in(call.new_path, named);
  }
  if ((call.path.empty() && call.new_path.empty()) || access->action == Action::connect) return {};
  call.changes = call.name != "stat" && call.name != "list" && call.name != "open";
  if (access->action == Action::open || access->action == Action::rename)
    call.flags = access->flags;
  if (access->action == Action::truncate) call.flags = O_TRUNC;
  call.reads = access->action == Action::open && call.name != "create" &&
               (access->flags & O_ACCMODE) != O_WRONLY;
  call.touches = access->action == Action::set_attributes && sets_time_to_now(stop);
  call.only_looks = access->action == Action::look;
  if (call.changes || call.touches) return call;
  if (may_change(*access->first, call.name == "list", files.folders())) return call;
  return std::nullopt;
}

}  // namespace derail::sim::job
