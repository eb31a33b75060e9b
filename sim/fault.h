#pragma once

#include <cstdint>
#include <string>

namespace derail::sim {

/// The kind of storage that a simulation has. docs/storage-models.md says what each models.
enum class Profile : std::uint8_t { posix, nfs, object };

/// What a fault does to a call. docs/storage-models.md says which calls each can strike.
enum class Effect : std::uint8_t {
  kill,        ///< The calling process dies before the call.
  power_loss,  ///< Every process dies before the call, and storage keeps only what it must.
  delay,       ///< The calling task stalls for seconds: a straggler.
  error,       ///< Any one of the errors below that the call can have.
  eio,
  enospc,
  estale,
  slow_down,     ///< 503 SlowDown.
  timeout,       ///< Reports a timeout, and has no effect.
  lost_reply,    ///< Reports failure, but has its effect.
  lands_later,   ///< Reports a timeout, and has its effect some time after.
  key_failure,   ///< A batch delete fails for some of its keys.
  silly_rename,  ///< An unlink leaves an .nfsXXXX file for a while.
  short_write,
  bit_rot,  ///< One stored bit of the file flips.
  // Only for the jobs of `derail run`.
  kill_all,  ///< Every rank dies before the call.
  sigterm,   ///< Every rank gets SIGTERM, and SIGKILL after a grace period.
  eacces,
  exdev,  ///< A rename into or out of the job's directory finds another file system there.
};

/// A fault, addressed by meaning: "rank 1, second fsync during save 20, EIO". It counts the calls
/// that match every field and that its effect can strike. An empty field matches all.
struct Fault {
  Effect effect = Effect::kill;
  /// A process ("rank 1", with all its tasks) or one task ("pruner").
  std::string task;
  /// One call ("fsync"), or a group: "storage" or "collective".
  std::string call;
  /// Part of the call's path, or of a collective's purpose.
  std::string path;
  /// What the task is doing, or its first words: "save 20", "save".
  std::string during;
  /// The first matching call that is struck, from 1.
  std::int64_t nth = 1;
  /// How many are struck in a row.
  std::int64_t times = 1;

  bool operator==(const Fault&) const = default;
};

}  // namespace derail::sim
