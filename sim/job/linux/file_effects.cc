#include "sim/job/linux/file_effects.h"

#include <cerrno>
#include <filesystem>

#include "model/env/files.h"
#include "model/os/exec.h"

namespace derail::sim::job {
namespace {

void stamp(const FileCall& call, const RunFiles& files, Duration now) {
  if (call.name == "fsync") return;
  const bool keeps_time = call.name == "rename" && !call.path.empty();
  for (const std::string& path : {call.path, call.new_path}) {
    if (path.empty()) continue;
    if (!keeps_time) files.set_modified(path, now);
    if (call.name != "write") files.set_modified(parent_path(path), now);
  }
}

void mirror(const FileCall& call, DiskMirror& disk) {
  if (call.syncs_all) return disk.synced_all();
  if (call.name == "fsync") return disk.synced(call.path);
  if (call.name == "rename") return disk.renamed(call.path, call.new_path);
  if (!call.path.empty()) disk.changed(call.path);
}

}  // namespace

int errno_of(Effect effect) {
  switch (effect) {
    case Effect::enospc:
      return ENOSPC;
    case Effect::eacces:
      return EACCES;
    case Effect::exdev:
      return EXDEV;
    default:
      return EIO;
  }
}

void follow_change(const FileCall& call, const RunFiles& files, DiskMirror* disk, Duration now) {
  stamp(call, files, now);
  if (disk != nullptr) mirror(call, *disk);
}

void require_room(std::int64_t result) {
  if (result != -ENOSPC && result != -EDQUOT) return;
  fail_in_scratch("keep what the job writes", static_cast<int>(-result));
}

void require_room(const RunFiles& files, const JobLog& log) {
  if (log.end == JobEnd::finished || log.end == JobEnd::killed) return;
  for (const std::string& folder : {files.folders().scratch, files.folders().temporary}) {
    std::error_code ignored;
    if (std::filesystem::space(folder, ignored).available == 0) require_room(-ENOSPC);
  }
  for (const int error : {ENOSPC, EDQUOT}) {
    const bool is_told = (log.problem + log.output).find(error_text(error)) != std::string::npos;
    if (is_told && !log.disturbed) require_room(-error);
  }
}

}  // namespace derail::sim::job
