#pragma once

// What a checkpoint is to those who write and read one: a set of named, checksummed files.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/error.h"
#include "model/env/tasks.h"

namespace derail {

/// The caller's number for a checkpoint. Never negative.
using Step = std::int64_t;

/// How far each data source has been read. Ranks' states are merged by the maximum per key.
using DataloaderState = std::map<std::string, std::int64_t>;

/// A stored byte is not what was saved. Restoring the latest checkpoint falls back past this.
class CheckpointDamaged : public Error {
 public:
  using Error::Error;
};

/// The checkpoint is not there, or was pruned or saved again while it was being read.
class CheckpointGone : public Error {
 public:
  using Error::Error;
};

/// What the eval file held when a checkpoint was committed.
struct EvalMark {
  std::uint64_t length_bytes = 0;
  std::uint64_t tail_checksum = 0;
  /// The step may have been saved before, so its results up to the mark are void.
  bool voids_results = false;
};

struct CheckpointInfo {
  Step step = 0;
  /// Its directory.
  std::string path;
  /// Larger for a later commit. 0 where it is not known.
  std::int64_t sequence = 0;
  /// The manager that saved it.
  std::uint64_t writer = 0;
  std::uint64_t size_bytes = 0;
  int world_size = 0;
  EvalMark eval_mark;
  /// The highest step that its save knew to have been committed in the model directory.
  Step highest_step = -1;
};

struct CheckpointFile {
  std::string name;
  std::uint64_t size_bytes = 0;
};

/// Takes one rank's files during a save.
class CheckpointWriter {
 public:
  using Append = std::function<void(std::string_view bytes)>;

  virtual ~CheckpointWriter() = default;
  /// Streams a file: `produce` passes its bytes to `append`, in pieces of any size. After a
  /// transient fault `produce` is called again, and must give the same bytes.
  ///
  /// `name` has 1 to 200 letters, digits, '.', '_' or '-', does not start with '.', and is used
  /// by one rank only. "dataloader_state.json" is the manager's.
  virtual void stream_file(const std::string& name,
                           const std::function<void(const Append& append)>& produce) = 0;

  void write_file(const std::string& name, std::string_view bytes) {
    stream_file(name, [bytes](const Append& append) { append(bytes); });
  }
};

/// Gives any rank's files. Every byte is checked against the manifest before it is handed over;
/// reads throw CheckpointDamaged, CheckpointGone or StorageError. Not thread-safe.
class CheckpointReader {
 public:
  virtual ~CheckpointReader() = default;
  virtual const CheckpointInfo& info() const = 0;
  /// In order of name.
  virtual const std::vector<CheckpointFile>& files() const = 0;
  /// Throws UsageError if there is no such file.
  virtual std::uint64_t size_of(const std::string& name) const = 0;
  /// Where the file is stored, for messages.
  virtual std::string path_of(const std::string& name) const = 0;
  /// Fills `into`. Reads only the blocks that the range touches, and buffers at most one. A range
  /// that passes the end of the file is CheckpointDamaged.
  virtual void read(const std::string& name, std::uint64_t offset, std::span<char> into) = 0;

  bool has_file(const std::string& name) const;
  /// Throws CheckpointDamaged, before reading, if the file is larger than `limit_bytes`.
  std::string read_file(const std::string& name, std::uint64_t limit_bytes);
  DataloaderState dataloader_state();
};

/// For transient storage faults. Each pause is twice the one before.
struct RetryPolicy {
  int attempts = 12;
  Duration first_pause = std::chrono::milliseconds(50);
  Duration longest_pause = std::chrono::seconds(10);
};

}  // namespace derail
