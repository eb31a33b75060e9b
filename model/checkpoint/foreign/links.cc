#include "model/checkpoint/foreign/links.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "model/checkpoint/foreign/folder.h"
#include "model/env/files.h"

namespace derail {
namespace {

class LinkSearch {
 public:
  LinkSearch(FileSystem& system, const std::string& directory, const std::set<std::string>& doomed)
      : system_(system), directory_(directory), doomed_(doomed) {}

  std::map<std::string, std::string> run() && {
    search("", 0);
    while (!unsearched_.empty()) {
      const std::string name = std::move(unsearched_.back());
      unsearched_.pop_back();
      search(name, 1);
    }
    return std::move(needed_);
  }

 private:
  /// What cannot be reached has no link that works, for this user.
  template <typename Call>
  static void unless_out_of_reach(const Call& call) {
    try {
      call();
    } catch (const StorageError& error) {
      const StorageCode code = error.code();
      if (code != StorageCode::not_found && code != StorageCode::wrong_kind &&
          code != StorageCode::denied) {
        throw;
      }
    }
  }

  void search(const std::string& relative, int depth) {
    const std::string path = relative.empty() ? directory_ : join_path(directory_, relative);
    if (depth > kMaxFolderDepth) {
      throw Error(fmt::format("{}: it is more than {} directories deep", path, kMaxFolderDepth));
    }
    std::vector<Entry> entries;
    unless_out_of_reach([&] { entries = system_.list(path); });
    std::ranges::sort(entries, {}, &Entry::name);
    for (const Entry& entry : entries) {
      const std::string name = join_path(relative, entry.name);
      if (doomed_.contains(name) || name.starts_with(kRemovingPrefix)) continue;
      if (entry.kind == EntryKind::directory) search(name, depth + 1);
      if (entry.kind != EntryKind::symlink) continue;
      link_ = name;
      links_left_ = kMaxLinksFollowed;
      unless_out_of_reach([&] { follow(path, entry.name); });
    }
  }

  /// Walks the target of a link part by part. Returns false if it leads nowhere.
  bool follow(const std::string& parent, const std::string& name) {
    if (--links_left_ < 0) return false;
    const std::string target = system_.read_link(join_path(parent, name));
    std::string path = target.starts_with('/') ? "/" : parent;
    bool exists = true;
    for (std::string_view rest = target; !rest.empty();) {
      const std::string part(rest.substr(0, rest.find('/')));
      rest.remove_prefix(std::min(part.size() + 1, rest.size()));
      if (part.empty()) continue;
      const std::string before = std::exchange(path, join_path(path, part));
      const std::optional<FileStatus> status = exists ? system_.stat(path) : std::nullopt;
      if (doomed_.contains(part) && !needed_.contains(part) && may_be_doomed(part, status)) {
        needed_[part] = link_;
        unsearched_.push_back(part);
      }
      exists = status && (status->kind != EntryKind::symlink || follow(before, part));
    }
    return exists;
  }

  /// Mounts give one directory many paths, and a link that was made in a container may dangle out
  /// here. So a part of the same name is taken for it, unless it is seen to be something else.
  bool may_be_doomed(const std::string& name, const std::optional<FileStatus>& status) {
    const std::optional<FileStatus> own = system_.stat(join_path(directory_, name));
    return !status || !own ||
           (status->kind == own->kind && status->modified_ns == own->modified_ns);
  }

  FileSystem& system_;
  const std::string& directory_;
  const std::set<std::string>& doomed_;
  std::map<std::string, std::string> needed_;
  std::vector<std::string> unsearched_;
  /// The one that is being followed.
  std::string link_;
  int links_left_ = 0;
};

}  // namespace

std::map<std::string, std::string> needed_by_links(FileSystem& system, const std::string& directory,
                                                   const std::set<std::string>& doomed) {
  return LinkSearch(system, directory, doomed).run();
}

}  // namespace derail
