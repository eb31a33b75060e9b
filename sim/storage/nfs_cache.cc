#include "sim/storage/nfs_cache.h"

#include "model/env/probe.h"

namespace derail::sim {

NfsCache::Cached& NfsCache::entry(InodeId inode) {
  Cached& cached = entries_[inode];
  if (cached.expires <= scheduler_.now()) cached = {.expires = scheduler_.now() + lifetime_};
  return cached;
}

std::optional<InodeId> NfsCache::lookup(const Tree& server, InodeId directory,
                                        std::string_view name) {
  return lookup(directory, name, server.find(directory, name));
}

std::optional<InodeId> NfsCache::lookup(InodeId directory, std::string_view name,
                                        std::optional<InodeId> current) {
  auto& names = entry(directory).names;
  auto found = names.find(name);
  if (found == names.end()) found = names.emplace(name, current).first;
  return found->second;
}

void NfsCache::revalidate(const Tree& server, InodeId inode) {
  const auto found = entries_.find(inode);
  if (found == entries_.end()) return;
  for (const auto& [name, believed] : found->second.names) {
    if (found->second.expires <= scheduler_.now()) break;
    if (server.find(inode, name).has_value() == believed.has_value()) continue;
    if (believed) probe<"nfs: a client learns that a cached name is gone">();
    if (!believed) probe<"nfs: a client learns of a name that it took for absent">();
  }
  entries_.erase(found);
}

FileStatus NfsCache::status(InodeId inode, const FileStatus& current) {
  std::optional<FileStatus>& status = entry(inode).status;
  if (!status) status = current;
  return *status;
}

bool NfsCache::has_status(InodeId inode) const {
  const auto found = entries_.find(inode);
  return found != entries_.end() && found->second.status &&
         scheduler_.now() < found->second.expires;
}

}  // namespace derail::sim
