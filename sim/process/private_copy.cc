#include "sim/process/private_copy.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/fs.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>

#include "model/env/error.h"
#include "model/env/files.h"
#include "model/os/exec.h"
#include "sim/process/paths.h"

namespace derail::sim {
namespace {

EarlyResult unless_allowed(const std::string& real, int access) {
  return ::access(real.c_str(), access) == 0 ? EarlyResult() : errno;
}

/// The folders on the way in a layer are derail's, so the kernel would not ask the right one.
EarlyResult unless_name_can_change(const Found& found) {
  return unless_allowed(found.real_parent, W_OK | X_OK);
}

void copy_attributes(const std::string& original, const std::string& copy) {
  struct stat status{};
  if (::lstat(original.c_str(), &status) != 0) return;
  if (!S_ISLNK(status.st_mode)) ::chmod(copy.c_str(), status.st_mode & 01777);
  const std::array times{status.st_atim, status.st_mtim};
  ::utimensat(AT_FDCWD, copy.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

/// Copies for one call, within the limits.
class Copier {
 public:
  explicit Copier(const Found& top) : top_(top.path) {}

  /// For all but a folder.
  void copy_entry(Found& found, bool with_bytes = true) {
    count(with_bytes && found.is(EntryKind::file) ? found.file->size_bytes : 0);
    const Layer& layer = *found.layer;
    layer.make_way(parent_path(found.path));
    const std::string draft = layer.draft();
    ::unlink(draft.c_str());
    if (const int error = make_draft(found, draft, with_bytes)) {
      if (error == ENOSPC || error == EDQUOT) fail_in_scratch("copy " + found.path, error);
      throw Error(fmt::format("the program changes {}, of which derail cannot make a copy: {}",
                              found.path, error_text(error)));
    }
    copy_attributes(found.path, draft);
    found.real = layer.real(found.path);
    // Another process that shares the layer may have been first.
    const auto name = [&](const std::string& path) {
      if (::link(draft.c_str(), path.c_str()) != 0 && errno != EEXIST) {
        fail_in_scratch("copy " + found.path, errno);
      }
    };
    name(found.real);
    if (found.is(EntryKind::file) && found.file->links > 1) {
      name(layer.copy_of(found.file->identity));
    }
    ::unlink(draft.c_str());
  }

  void copy_tree(const FileView& view, Found& found) {
    if (!found.is(EntryKind::directory)) {
      if (found.is_original()) copy_entry(found);
      return;
    }
    count(0);
    found.layer->make_way(found.path);
    for (const ListedName& listed : view.list(found)) {
      Found entry = view.find_in(found, listed.name);
      if (entry.layer == found.layer && entry.has_original) copy_tree(view, entry);
    }
    if (found.is_original()) copy_attributes(found.path, found.layer->real(found.path));
    found.real = found.layer->real(found.path);
  }

 private:
  static int make_draft(const Found& found, const std::string& draft, bool with_bytes) {
    std::error_code error;
    if (found.is(EntryKind::symlink)) {
      std::filesystem::copy_symlink(found.path, draft, error);
    } else if (found.is(EntryKind::file) && with_bytes) {
      std::filesystem::copy_file(found.path, draft, error);
    } else if (!std::ofstream(draft)) {
      // An empty file also stands for a pipe or a socket that is moved.
      return errno;
    }
    return error.value();
  }

  void count(std::uint64_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= kMaxCopiedBytes && ++entries_ <= kMaxCopiedEntries) return;
    throw UsageError(fmt::format(
        "the program changes or moves {}, so derail must copy it first, and it is over the limit "
        "of {} GiB or {} entries. Give the program a smaller one.",
        top_, kMaxCopiedBytes >> 30, kMaxCopiedEntries));
  }

  std::string top_;
  std::uint64_t bytes_ = 0;
  std::uint64_t entries_ = 0;
};

/// Afterwards the layer alone has it, so that nothing shows through once its name has gone.
void detach(FileView& view, Found& found) {
  if (found.layer == nullptr || !found.has_original) return;
  Copier(found).copy_tree(view, found);
  found.layer->hide(found.path);
  found.has_original = false;
}

void lead_to_layer(Found& found) {
  if (found.layer == nullptr) return;
  found.layer->make_way(parent_path(found.path));
  found.real = found.layer->real(found.path);
}

/// What the kernel would say of the originals, which it does not get to see.
EarlyResult check_replacement(const FileView& view, const Found& from, const Found& to) {
  if (from.file->identity == to.file->identity) return 0;
  if (lies_in(from.path, to.path)) return ENOTEMPTY;
  if (!to.is(EntryKind::directory)) return from.is(EntryKind::directory) ? ENOTDIR : EarlyResult();
  if (!from.is(EntryKind::directory)) return EISDIR;
  return view.list(to).empty() ? EarlyResult() : ENOTEMPTY;
}

}  // namespace

EarlyResult prepare_change(Found& found, Change change) {
  if (!found.file) return ENOENT;
  if (!found.is_original()) return {};
  if (found.is(EntryKind::other)) {
    // To write to a device or a pipe changes no file.
    return change == Change::attributes ? EPERM : EarlyResult();
  }
  if (change != Change::attributes) {
    if (!found.is(EntryKind::file)) return found.is(EntryKind::symlink) ? ELOOP : EISDIR;
    if (const EarlyResult denied = unless_allowed(found.real, W_OK)) return denied;
  }
  if (found.is(EntryKind::directory)) {
    found.layer->make_way(found.path);
    found.real = found.layer->real(found.path);
    copy_attributes(found.path, found.real);
    found.layer->adopt(found.path);
  } else {
    Copier(found).copy_entry(found, change != Change::truncation);
  }
  return {};
}

EarlyResult prepare_creation(Found& found) {
  if (found.file) return EEXIST;
  if (const EarlyResult denied = unless_name_can_change(found)) return denied;
  lead_to_layer(found);
  return {};
}

EarlyResult prepare_unlink(Found& found) {
  if (!found.file) return ENOENT;
  if (found.is(EntryKind::directory)) return EISDIR;
  if (!found.ending.empty()) return ENOTDIR;
  if (found.layer == nullptr || !found.has_original) return {};
  if (const EarlyResult denied = unless_name_can_change(found)) return denied;
  found.layer->make_way(parent_path(found.path));
  found.layer->hide(found.path);
  return found.is_original() ? 0 : EarlyResult();
}

EarlyResult prepare_rmdir(FileView& view, Found& found) {
  if (found.ending == "/.") return EINVAL;
  if (!found.file) return ENOENT;
  if (const EarlyResult denied = unless_name_can_change(found)) return denied;
  if (!found.is(EntryKind::directory)) return ENOTDIR;
  if (found.layer != nullptr && !view.list(found).empty()) return ENOTEMPTY;
  detach(view, found);
  return {};
}

EarlyResult prepare_rename(FileView& view, Found& from, Found& to, std::uint64_t flags) {
  const bool exchanges = (flags & RENAME_EXCHANGE) != 0;
  if (from.ending == "/." || to.ending == "/." || from.path == "/") return EBUSY;
  if (!from.file || (exchanges && !to.file)) return ENOENT;
  if (to.file && (flags & RENAME_NOREPLACE) != 0) return EEXIST;
  const bool moves_folder = from.is(EntryKind::directory);
  if (!moves_folder && !(from.ending + (exchanges ? "" : to.ending)).empty()) return ENOTDIR;
  if (from.path != to.path && lies_in(to.path, from.path)) return EINVAL;
  if (to.file && !exchanges) {
    if (const EarlyResult result = check_replacement(view, from, to)) return result;
  }
  for (const Found* found : {&from, &to}) {
    if (const EarlyResult denied = unless_name_can_change(*found)) return denied;
  }
  for (Found* found : {&from, &to}) {
    // A file that is replaced needs no copy: the new one covers it.
    if (found == &to && !exchanges && !moves_folder) continue;
    const bool was_there = found->has_original && found->layer != nullptr;
    detach(view, *found);
    if (was_there && found->is(EntryKind::directory)) view.follow(*found);
  }
  lead_to_layer(to);
  return {};
}

}  // namespace derail::sim
