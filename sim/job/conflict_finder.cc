#include "sim/job/conflict_finder.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "sim/job/pattern.h"

namespace derail::sim::job {

void ConflictFinder::add_call(int machine, const FileCall& call, std::int64_t result,
                              std::int64_t updates) {
  if (machines_ == 1) return;
  if (result == -ENOENT && !call.only_looks) note_lack(machine, call.path);
  const bool writes_anew = call.name == "create" && (call.flags & O_TRUNC) != 0 && result >= 0;
  // Locks are opened in this way too, by all.
  if (!writes_anew || files_.disks() > 1 || call.path.ends_with(".lock")) return;
  const int first = writers_.try_emplace({call.path, updates}, machine).first->second;
  if (first == machine || !conflicts_.written_by_two.empty()) return;
  conflicts_.written_by_two =
      fmt::format("machines {} and {} both write {}", std::min(first, machine),
                  std::max(first, machine), files_.folders().shown(call.path));
}

bool ConflictFinder::add_stale_answer(int machine, const std::string& belief) {
  conflicts_.stale = fmt::format("machine {} {}", machine, belief);
  return beliefs_.insert(conflicts_.stale).second;
}

void ConflictFinder::note_lack(int machine, const std::string& path) {
  if (files_.disks() == 1 || !conflicts_.lacked.empty()) return;
  const auto file = files_.history().files().find(path);
  if (file == files_.history().files().end() || files_.history().files_on(machine).contains(path)) {
    return;
  }
  conflicts_.lacked = fmt::format("machine {} has no {}, which is on the disk of machine {}",
                                  machine, files_.folders().shown(path), file->second.disk);
}

MachineConflicts ConflictFinder::finish() {
  for (int machine = 0; machine < machines_; ++machine) {
    std::set<std::string> own;
    for (const std::string& path : loads_[machine]) own.insert(name_pattern(path));
    for (const auto& [other, paths] : loads_) {
      // A file for each rank is meant to be on one disk only.
      for (const std::string& path : paths) {
        if (!own.contains(name_pattern(path))) note_lack(machine, path);
      }
    }
  }
  return conflicts_;
}

}  // namespace derail::sim::job
