#include "sim/job/run_files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "model/env/files.h"
#include "model/text/words.h"
#include "sim/process/paths.h"

namespace derail::sim::job {

RunFiles::RunFiles(const JobFolders& folders, StorageKind storage)
    : folders_(folders), own_("job", folders.scratch), storage_(storage) {
  layers_.emplace_back(own_ / "private", Layer::Users::this_object);
}

std::string RunFiles::output_file(int job, int rank) const {
  return private_file(fmt::format("output-{}-{}", job, rank));
}

void RunFiles::begin_job(int machines) {
  machines_.clear();
  for (int number = 0; number < machines; ++number) {
    if (disk_of(number) == disks()) {
      layers_.emplace_back(own_ / fmt::format("disk-{}", number), Layer::Users::this_object);
    }
    Machine& machine = machines_.emplace_back(folders_.temporary, own_.path());
    Zones zones = folders_.zones(layers_[disk_of(number)], caches_, machine.shared_memory);
    zones.folders[folders_.shared_temporary()] = &machine.shared_memory;
    machine.view.emplace(std::move(zones));
  }
}

bool RunFiles::is_temporary(const std::string& path) const {
  return std::ranges::any_of(
      machines_, [&](const Machine& machine) { return lies_in(path, machine.temporary.path()); });
}

std::string RunFiles::in_users_terms(std::string text) const {
  for (const Layer& layer : layers_) text = replaced(std::move(text), layer.files(), "");
  for (const Machine& machine : machines_) {
    text = replaced(std::move(text), machine.temporary.path(), "$TMPDIR");
  }
  return folders_.in_users_terms(std::move(text));
}

void RunFiles::stamp(const FileCall& change, Duration virtual_time, int machine) const {
  if (change.name == "fsync") return;
  const bool keeps_time = change.name == "rename" && !change.path.empty();
  for (const std::string& path : {change.path, change.new_path}) {
    if (path.empty()) continue;
    if (!keeps_time) set_modified(path, virtual_time, machine);
    if (change.name != "write" && !change.touches)
      set_modified(parent_path(path), virtual_time, machine);
  }
}

void RunFiles::set_modified(const std::string& path, Duration virtual_time, int machine) const {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(virtual_time);
  const timespec time{(kEpoch + seconds).count(), (virtual_time - seconds).count()};
  const std::array times{time, time};
  const std::string real = layer(machine).real(path);
  const Descriptor folder(::open(parent_path(real).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  // A symlink on the way would lead out of the layer.
  if (target_if_symlink(fmt::format("/proc/self/fd/{}", folder.get())) != parent_path(real)) return;
  ::utimensat(folder.get(), base_name(real).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

}  // namespace derail::sim::job
