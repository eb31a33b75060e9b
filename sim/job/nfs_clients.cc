#include "sim/job/nfs_clients.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>

#include "model/env/files.h"
#include "model/env/hash.h"

namespace derail::sim::job {
namespace {

/// The kernel's own numbers would differ from run to run.
InodeId id_of_path(const std::string& path) { return static_cast<InodeId>(hash_bytes(path)); }

}  // namespace

NfsClients::NfsClients(const Scheduler& scheduler, const RunFiles& files, int machines)
    : files_(files) {
  for (int machine = 0; machine < machines; ++machine) {
    caches_.emplace_back(scheduler, kNfsCacheLifetime);
  }
}

StaleAnswer NfsClients::answer(int machine, const FileCall& call) {
  NfsCache& cache = caches_[machine];
  const bool has_descriptor = call.name == "write" || call.name == "fsync" || call.name == "list";
  // The server decides whether a new name is free.
  const bool makes = call.name == "create" || call.name == "append" || call.name == "mkdir";
  if (!has_descriptor) {
    StaleAnswer stale = look_up(cache, makes ? parent_path(call.path) : call.path);
    if (stale.error == 0 && !call.new_path.empty()) {
      stale = look_up(cache, parent_path(call.new_path));
    }
    if (stale.error != 0) return stale;
  }
  if (call.only_looks) return status_of(cache, call.path);
  for (const std::string& path : {call.path, call.new_path}) {
    if (path.empty()) continue;
    cache.refresh(id_of_path(path));
    const bool is_gone = !files_.view().find(path, false).file;
    if (!has_descriptor && (call.changes || (is_gone && believes_in(cache, path)))) {
      cache.refresh(id_of_path(parent_path(path)));
      // The server's reply has the folder's attributes.
      status_of(cache, parent_path(path));
    }
  }
  return {};
}

bool NfsClients::believes_in(NfsCache& cache, const std::string& path) const {
  const bool exists = files_.view().find(path, false).file.has_value();
  return cache
      .lookup(id_of_path(parent_path(path)), base_name(path),
              exists ? std::optional(id_of_path(path)) : std::nullopt)
      .has_value();
}

StaleAnswer NfsClients::look_up(NfsCache& cache, const std::string& path) const {
  for (std::size_t end = 0; end < path.size();) {
    end = path.find('/', end + 1);
    const std::string part = path.substr(0, end);
    if (part == "/" || believes_in(cache, part)) continue;
    if (!files_.view().find(part, false).file) break;
    return {
        .error = ENOENT,
        .belief = fmt::format("still believes that {} is absent", files_.folders().shown(part))};
  }
  return {};
}

StaleAnswer NfsClients::status_of(NfsCache& cache, const std::string& path) const {
  const InodeId id = id_of_path(path);
  const std::optional<RealFile> file = files_.view().find(path, false).file;
  const std::string shown = files_.folders().shown(path);
  if (!file) {
    if (!cache.has_status(id) || !believes_in(cache, path)) return {};
    return {.stand_in = make_stand_in(cache.status(id, {})),
            .belief = fmt::format("still believes that {} exists", shown)};
  }
  if (file->kind != EntryKind::file && file->kind != EntryKind::directory) return {};
  const FileStatus status = cache.status(id, {file->kind, file->size_bytes, file->modified_ns});
  if (file->kind == EntryKind::directory ||
      (status.size_bytes == file->size_bytes && status.modified_ns == file->modified_ns)) {
    return {};
  }
  return {.stand_in = make_stand_in(status),
          .belief = fmt::format("still has the old size and time of {}", shown)};
}

std::string NfsClients::make_stand_in(const FileStatus& status) const {
  const bool is_folder = status.kind == EntryKind::directory;
  std::string path = files_.private_file(is_folder ? "stale-folder" : "stale-file");
  if (is_folder) {
    ::mkdir(path.c_str(), 0755);
  } else {
    const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    if (::ftruncate(file.get(), static_cast<off_t>(status.size_bytes)) != 0) {
      fail_in_scratch("make a file", errno);
    }
  }
  const timespec time{status.modified_ns / std::nano::den, status.modified_ns % std::nano::den};
  const std::array times{time, time};
  if (::utimensat(AT_FDCWD, path.c_str(), times.data(), 0) != 0) {
    fail_in_scratch("make a file", errno);
  }
  return path;
}

}  // namespace derail::sim::job
