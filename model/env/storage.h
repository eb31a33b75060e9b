#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/error.h"

namespace derail {

enum class StorageCode : std::uint8_t {
  not_found,
  already_exists,  ///< Also a conditional put that found the key taken.
  not_empty,
  wrong_kind,  ///< A file where a directory is needed, or the reverse.
  denied,
  no_space,
  io,
  stale,        ///< ESTALE: look the path up again.
  busy,         ///< EBUSY, or 503 SlowDown. The call had no effect.
  timed_out,    ///< The call may have had its effect, or may still have it later.
  unsupported,  ///< This storage has no such operation, as /proc has no fsync.
};

class StorageError : public Error {
 public:
  /// Reads "<call> <path>: <cause>". An empty `cause` stands for the usual text of `code`.
  StorageError(StorageCode code, std::string_view call, std::string_view path,
               std::string_view cause = {});
  StorageCode code() const { return code_; }
  /// Whether the same call may succeed if it is simply made again.
  bool transient() const;

 private:
  StorageCode code_;
};

enum class EntryKind : std::uint8_t { file, directory, symlink, other };

struct Entry {
  std::string name;
  EntryKind kind = EntryKind::file;
};

/// The same for every path that leads to one file.
struct FileId {
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  bool operator==(const FileId&) const = default;
};

struct FileStatus {
  EntryKind kind = EntryKind::file;
  std::uint64_t size_bytes = 0;
  /// Clocks differ between machines, so never order anything by this.
  std::int64_t modified_ns = 0;
  /// Only on a file system, and only if it can say.
  std::optional<FileId> id = {};
  /// Only on an object store: as in ObjectInfo.
  std::string etag = {};
};

class Reader {
 public:
  virtual ~Reader() = default;
  /// The size when it was opened.
  virtual std::uint64_t size() const = 0;
  /// Reads up to `into.size()` bytes. Returns 0 only at the end of the file.
  virtual std::size_t read_at(std::uint64_t offset, std::span<char> into) = 0;
};

/// Destroying a writer without close() abandons it: a file keeps what was written, and an object
/// never appears.
class Writer {
 public:
  virtual ~Writer() = default;
  /// Writes at least one byte of a non-empty `bytes`, and returns how many.
  virtual std::size_t write(std::string_view bytes) = 0;
  /// Makes a file's bytes durable, but not its name. After a failure the bytes are lost, whatever
  /// a second call says. An object needs none: it is durable once close() returns.
  virtual void sync() = 0;
  virtual void close() = 0;
};

class FileSystem;
class ObjectStore;

/// What file systems and object stores have in common. Paths are literal, with '/' between parts.
/// Failures throw StorageError. A handle is not thread-safe, and outlives its readers and writers.
class Storage {
 public:
  virtual ~Storage() = default;
  /// Nothing if `path` does not exist. A final symlink is not followed. An object store knows
  /// only keys here, not directories.
  virtual std::optional<FileStatus> stat(const std::string& path) = 0;
  /// The direct children, in any order. A missing directory is not_found on a file system and
  /// empty on an object store, where a common prefix is listed as a directory.
  virtual std::vector<Entry> list(const std::string& directory) = 0;
  virtual std::unique_ptr<Reader> open(const std::string& path) = 0;
  /// Creates or truncates a file, or starts to upload an object.
  virtual std::unique_ptr<Writer> create(const std::string& path) = 0;

  /// For a back end that also reaches storage which lacks what these interfaces promise: tries
  /// that out, and throws UsageError, naming what is missing. `scratch` is a directory that is
  /// sure to be cleaned up, since a crash may leave entries in it.
  virtual void verify_guarantees(const std::string& /*scratch*/) {}

  /// Exactly one of these is not null.
  virtual FileSystem* file_system() { return nullptr; }
  virtual ObjectStore* object_store() { return nullptr; }
};

/// A change to a name is durable only after sync() of the directory that holds it.
class FileSystem : public Storage {
 public:
  FileSystem* file_system() final { return this; }
  /// Creates the file if it is missing.
  virtual std::unique_ptr<Writer> append(const std::string& path) = 0;
  virtual void make_directory(const std::string& path) = 0;
  /// As rename(2): atomic, and replaces a file or an empty directory.
  virtual void rename(const std::string& from, const std::string& to) = 0;
  /// Removes a file or a symlink.
  virtual void remove_file(const std::string& path) = 0;
  virtual void remove_directory(const std::string& path) = 0;
  /// fsync of an existing file or directory.
  virtual void sync(const std::string& path) = 0;
  /// The target of a symlink, as it is written. A back end that lists symlinks must have this.
  virtual std::string read_link(const std::string& path);

  // As stat and remove_file for each of `names`, in order, which is all that they do unless a back
  // end can save the work of finding `directory` each time.

  virtual std::vector<std::optional<FileStatus>> stat_each(const std::string& directory,
                                                           std::span<const std::string> names);
  /// A missing file is no failure. Tries every name, and then throws the first failure.
  virtual void remove_files(const std::string& directory, std::span<const std::string> names);
};

struct ObjectInfo {
  std::string key;
  std::uint64_t size_bytes = 0;
  /// Changes when other bytes are put under the key. Empty if the store does not say.
  std::string etag = {};
};

/// An object that is being put in parts, or was. No listing of keys shows its parts.
struct Upload {
  std::string key;
  std::string id;
};

struct KeyFailure {
  std::string key;
  StorageCode code = StorageCode::io;
};

/// Each key changes atomically and durably. Listings take several requests, and are no snapshot.
class ObjectStore : public Storage {
 public:
  static constexpr std::size_t kMaxKeysPerDelete = 1000;

  ObjectStore* object_store() final { return this; }
  /// Throws already_exists if the key is taken, which may be by an earlier try of this same put.
  virtual void put_if_absent(const std::string& key, std::string_view bytes) = 0;
  /// Every key that starts with `prefix`, in order.
  virtual std::vector<ObjectInfo> list_keys(const std::string& prefix) = 0;
  /// One request for up to kMaxKeysPerDelete keys. Returns those that failed; a missing key is no
  /// failure.
  virtual std::vector<KeyFailure> remove_keys(std::span<const std::string> keys) = 0;

  // Only a store that takes objects in parts needs these.

  /// The unfinished uploads whose keys start with `prefix`.
  virtual std::vector<Upload> list_uploads(const std::string& /*prefix*/) { return {}; }
  /// Deletes its parts, and makes its writer fail. One that has ended is no failure.
  virtual void abort_upload(const Upload& /*upload*/) {}
};

/// Makes a new handle, without I/O. Thread-safe.
using StorageFactory = std::function<std::unique_ptr<Storage>()>;

}  // namespace derail
