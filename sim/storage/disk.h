#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "model/env/storage.h"
#include "sim/fault.h"
#include "sim/scheduler.h"
#include "sim/trace.h"

namespace derail::sim {

struct Operation;

/// A call that code under test has begun.
struct StorageCall {
  /// As in Fault::call.
  std::string_view name;
  std::string_view path;
  Caller caller;
  /// Another task is inside a call on the same handle, which Storage does not allow.
  bool overlaps = false;
};

enum class ChangeKind : std::uint8_t {
  create,  ///< A new file or directory.
  write,   ///< A file's bytes or size, or a put.
  remove,
  rename,
  sync,
  /// A failed fsync or close has dropped a file's unsynced bytes.
  drop,
  rot,
  power_loss,
};

/// A change to what is visible or durable, just made.
struct Change {
  ChangeKind kind = ChangeKind::write;
  /// As the caller wrote it.
  std::string_view path;
  /// Of a rename.
  std::string_view new_path;
  /// For a request that lands late, the task that sent it.
  Caller caller;
};

/// The simulated storage that all processes of a world share. docs/storage-models.md says what each
/// profile models. On a file system a relative path starts at the root.
class Disk {
 public:
  virtual ~Disk() = default;
  /// A handle for code under test on the machine `client`. Each call goes through
  /// Scheduler::enter, and is recorded.
  virtual std::unique_ptr<Storage> connect(int client) = 0;
  /// A handle for set-up and for oracles: current, with no events, faults or choices.
  virtual std::unique_ptr<Storage> inspect() = 0;
  /// Keeps what is durable and a chosen part of the rest.
  virtual void lose_power() = 0;
  virtual StorageSnapshot snapshot() const = 0;

  /// Like inspect(), but on a copy: what a power loss now would leave if it kept just the unsynced
  /// operations (sim/storage/posix_model.h) that `keeps` accepts; by default none.
  virtual std::unique_ptr<Storage> after_power_loss(
      const std::function<bool(const Operation&)>& keeps = {}) const = 0;
  /// Like inspect(), but on copies: for each put that is still on its way and has `prefix`, what an
  /// object store would hold if that alone landed now.
  virtual std::vector<std::unique_ptr<Storage>> after_late_puts(std::string_view /*prefix*/) const {
    return {};
  }
  /// Oldest first. They last until the next change.
  virtual std::vector<const Operation*> unsynced() const = 0;
  /// Whether a power loss now would change nothing.
  virtual bool all_durable() const = 0;
  /// For people: a few lines on the changes that after_power_loss(keeps) loses.
  virtual std::vector<std::string> name_losses(
      const std::function<bool(const Operation&)>& keeps = {}) const = 0;
  /// Whether bit rot has touched this file, or one under this directory.
  virtual bool has_rotted(const std::string& path) const = 0;
  /// For how long the machine `client` believes what it has once looked up.
  virtual Duration cache_lifetime(int /*client*/) const { return {}; }

  /// These are for set-up. They make missing parents, and leave everything durable. An object store
  /// has no symlinks and no empty directories, and does nothing for those.
  virtual void plant_file(const std::string& path, std::string_view bytes) = 0;
  virtual void plant_directory(const std::string& path) = 0;
  virtual void plant_symlink(const std::string& path, const std::string& target) = 0;

  /// Observers see what connected handles do, on the thread that does it. They must not wait or
  /// throw. Each replaces the one before.
  virtual void on_call(std::function<void(const StorageCall&)> observer) = 0;
  virtual void on_change(std::function<void(const Change&)> observer) = 0;
};

std::unique_ptr<Disk> make_disk(Profile profile, Scheduler& scheduler);

}  // namespace derail::sim
