#include "model/backends/posix.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <system_error>
#include <utility>

#include "model/env/files.h"
#include "model/os/descriptor.h"

namespace derail {
namespace {

constexpr std::uint64_t kLargeFileBytes = 8 << 20;
constexpr std::size_t kListingBytes = 32 << 10;

StorageCode code_of(int error) {
  switch (error) {
    case ENOENT:
      return StorageCode::not_found;
    case EEXIST:
      return StorageCode::already_exists;
    case ENOTEMPTY:
      return StorageCode::not_empty;
    case ENOTDIR:
    case EISDIR:
      return StorageCode::wrong_kind;
    case EACCES:
    case EPERM:
    case EROFS:
      return StorageCode::denied;
    case ENOSPC:
    case EDQUOT:
      return StorageCode::no_space;
    case ESTALE:
      return StorageCode::stale;
    case EBUSY:
      return StorageCode::busy;
    case ETIMEDOUT:
      return StorageCode::timed_out;
    case ENOSYS:
    case ENOTSUP:
      return StorageCode::unsupported;
    default:
      return StorageCode::io;
  }
}

[[noreturn]] void fail(std::string_view call, std::string_view path, int error = errno) {
  throw StorageError(code_of(error), call, path, std::generic_category().message(error));
}

/// Network and FUSE file systems let a signal interrupt any call, not only reads and writes.
template <typename SystemCall>
auto uninterrupted(SystemCall system_call) {
  for (;;) {
    const auto result = system_call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

template <typename SystemCall>
auto checked(std::string_view call, std::string_view path, SystemCall system_call) {
  const auto result = uninterrupted(system_call);
  if (result < 0) fail(call, path);
  return result;
}

void sync_descriptor(const Descriptor& file, const std::string& path) {
  if (uninterrupted([&] { return ::fsync(file.get()); }) == 0) return;
  // EINVAL is how a file system says that it has no fsync.
  if (errno != EINVAL) fail("fsync", path);
  throw StorageError(StorageCode::unsupported, "fsync", path,
                     "Invalid argument: this file system has no fsync");
}

/// 0, or the error.
int try_rename(const std::string& from, const std::string& to) {
  return uninterrupted([&] { return ::rename(from.c_str(), to.c_str()); }) == 0 ? 0 : errno;
}

Descriptor open_path(std::string_view call, const std::string& path, int flags) {
  return Descriptor(
      checked(call, path, [&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); }));
}

EntryKind kind_of(mode_t mode) {
  if (S_ISREG(mode)) return EntryKind::file;
  if (S_ISDIR(mode)) return EntryKind::directory;
  return S_ISLNK(mode) ? EntryKind::symlink : EntryKind::other;
}

FileStatus status_of(const struct stat& status) {
  return {kind_of(status.st_mode), static_cast<std::uint64_t>(status.st_size),
          status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec,
          FileId{status.st_dev, status.st_ino}};
}

/// Negative on failure, which makes every call relative to it fail too.
Descriptor find_directory(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
}

class PosixReader final : public Reader {
 public:
  // O_NONBLOCK, so that a FIFO with the name of a file cannot hang the caller.
  explicit PosixReader(const std::string& path)
      : path_(path), file_(open_path("open", path, O_RDONLY | O_NONBLOCK)) {
    struct stat status{};
    checked("open", path_, [&] { return ::fstat(file_.get(), &status); });
    if (!S_ISREG(status.st_mode)) {
      throw StorageError(StorageCode::wrong_kind, "open", path_, "not a regular file");
    }
    size_ = status.st_size;
    // Reads of one block at a time would otherwise leave the disk idle between them.
    if (size_ >= kLargeFileBytes) ::posix_fadvise(file_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
  }
  std::uint64_t size() const override { return size_; }
  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    return checked("read", path_, [&] {
      return ::pread(file_.get(), into.data(), into.size(), static_cast<off_t>(offset));
    });
  }

 private:
  std::string path_;
  Descriptor file_;
  std::uint64_t size_ = 0;
};

class PosixWriter final : public Writer {
 public:
  PosixWriter(const std::string& path, int flags)
      : path_(path), file_(open_path("create", path, O_WRONLY | O_CREAT | flags)) {}
  std::size_t write(std::string_view bytes) override {
    const std::size_t count =
        checked("write", path_, [&] { return ::write(file_.get(), bytes.data(), bytes.size()); });
    // A caller that writes the rest would never end.
    if (count == 0 && !bytes.empty()) {
      throw StorageError(StorageCode::io, "write", path_, "the file system took no bytes");
    }
    return count;
  }
  void sync() override { sync_descriptor(file_, path_); }
  void close() override {
    // Never retried: Linux frees the descriptor even when close fails.
    if (::close(file_.release()) != 0) fail("close", path_);
  }

 private:
  std::string path_;
  Descriptor file_;
};

class PosixStorage final : public FileSystem {
 public:
  std::optional<FileStatus> stat(const std::string& path) override {
    struct stat status{};
    if (uninterrupted([&] { return ::lstat(path.c_str(), &status); }) != 0) {
      if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
      fail("stat", path);
    }
    return status_of(status);
  }

  std::vector<Entry> list(const std::string& directory) override {
    // readdir's stream would cost three more calls and a large allocation for each directory.
    const Descriptor opened = open_path("list", directory, O_RDONLY | O_DIRECTORY | O_NONBLOCK);
    alignas(dirent64) std::array<char, kListingBytes> records;
    const auto read_records = [&] {
      const auto count = uninterrupted(
          [&] { return ::syscall(SYS_getdents64, opened.get(), records.data(), records.size()); });
      // ENOENT says that the directory was removed meanwhile, and so has no more entries.
      if (count < 0 && errno != ENOENT) fail("list", directory);
      return count;
    };
    std::vector<Entry> entries;
    for (auto count = read_records(); count > 0; count = read_records()) {
      for (const char* record = records.data(); record < records.data() + count;) {
        const auto* entry = reinterpret_cast<const dirent64*>(record);
        const std::string_view name = record + offsetof(dirent64, d_name);
        record += entry->d_reclen;
        if (name == "." || name == "..") continue;
        if (entry->d_type != DT_UNKNOWN) {
          entries.push_back({std::string(name), kind_of(DTTOIF(entry->d_type))});
        } else if (const auto status = stat(join_path(directory, name))) {
          entries.push_back({std::string(name), status->kind});
        }
      }
    }
    return entries;
  }

  std::unique_ptr<Reader> open(const std::string& path) override {
    return std::make_unique<PosixReader>(path);
  }
  std::unique_ptr<Writer> create(const std::string& path) override {
    return std::make_unique<PosixWriter>(path, O_TRUNC);
  }
  std::unique_ptr<Writer> append(const std::string& path) override {
    return std::make_unique<PosixWriter>(path, O_APPEND);
  }
  void make_directory(const std::string& path) override {
    checked("mkdir", path, [&] { return ::mkdir(path.c_str(), 0777); });
  }
  void rename(const std::string& from, const std::string& to) override {
    const int error = try_rename(from, to);
    // POSIX allows either code for a target that is not empty.
    if (error != 0) fail("rename", from + " to " + to, error == EEXIST ? ENOTEMPTY : error);
  }
  void remove_file(const std::string& path) override {
    checked("unlink", path, [&] { return ::unlink(path.c_str()); });
  }
  void remove_directory(const std::string& path) override {
    checked("rmdir", path, [&] { return ::rmdir(path.c_str()); });
  }
  void sync(const std::string& path) override {
    sync_descriptor(open_path("fsync", path, O_RDONLY | O_NONBLOCK), path);
  }

  // Any other failure says nothing of the file system, and is left for the real calls to meet.
  void verify_guarantees(const std::string& scratch) override {
    constexpr std::array kRefusals = {ENOSYS, ENOTSUP, EPERM, EXDEV, EINVAL, ENOTEMPTY};
    const std::string from = join_path(scratch, ".probe");
    const std::string to = join_path(scratch, ".probed");
    if (::mkdir(from.c_str(), 0777) != 0) return;
    // Some mounts of buckets rename only a directory that is empty.
    ::mkdir(join_path(from, "child").c_str(), 0777);
    const int error = try_rename(from, to);
    for (const std::string& directory : {to, from}) {
      ::rmdir(join_path(directory, "child").c_str());
      if (::rmdir(directory.c_str()) == 0) break;
    }
    if (std::ranges::count(kRefusals, error) == 0) return;
    throw UsageError(fmt::format(
        "{}: this file system cannot rename a directory ({}), which is how a checkpoint is "
        "committed. If it is a mounted bucket, write s3://bucket/prefix instead.",
        parent_path(scratch), std::generic_category().message(error)));
  }
  std::string read_link(const std::string& path) override {
    std::string target(PATH_MAX, '\0');
    target.resize(checked("readlink", path,
                          [&] { return ::readlink(path.c_str(), target.data(), target.size()); }));
    return target;
  }

  // After any failure these go on by whole paths, so that errors are those of the single calls.

  std::vector<std::optional<FileStatus>> stat_each(const std::string& directory,
                                                   std::span<const std::string> names) override {
    const Descriptor parent = find_directory(directory);
    std::vector<std::optional<FileStatus>> statuses;
    statuses.reserve(names.size());
    for (const std::string& name : names) {
      struct stat status{};
      const bool found = ::fstatat(parent.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
      statuses.push_back(found ? status_of(status) : stat(join_path(directory, name)));
    }
    return statuses;
  }
  void remove_files(const std::string& directory, std::span<const std::string> names) override {
    const Descriptor parent = find_directory(directory);
    while (!names.empty() && ::unlinkat(parent.get(), names.front().c_str(), 0) == 0) {
      names = names.subspan(1);
    }
    FileSystem::remove_files(directory, names);
  }
};

}  // namespace

std::unique_ptr<FileSystem> open_posix_storage() { return std::make_unique<PosixStorage>(); }

}  // namespace derail
