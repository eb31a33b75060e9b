#pragma once

// The tensors in the files that a job has left. The job's own Python reads them.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "sim/job/file_history.h"
#include "sim/job/sketch.h"

namespace derail::sim::job {

class RunFiles;
class Servers;

using Shape = std::vector<std::int64_t>;

struct SavedTensor {
  /// The keys that lead to it, joined by dots.
  std::string key;
  Shape shape;
  bool is_float = true;
  std::string digest;
  Sketch sketch;
};

struct FileContents {
  std::vector<SavedTensor> tensors;
  /// Whether it is an empty dict, or has one under a key such as "model".
  bool has_empty_model = false;
  /// Why it cannot be read, if it cannot.
  std::string error;
  /// Of a small JSON file.
  std::string text;
};

/// A file, or the folder of a checkpoint of DCP or DeepSpeed.
struct SavedFile {
  WrittenFile written;
  std::shared_ptr<const FileContents> contents;
};

/// It remembers what it has read, by a hash of the bytes.
class SavedFileReader {
 public:
  /// All that the run has written and that may hold tensors, and its small JSON files; by path.
  /// `keep_going` is as a Launch's. Throws Error.
  std::vector<SavedFile> read(const Servers& servers, const RunFiles& files,
                              const std::function<bool()>& keep_going);

 private:
  std::map<std::uint64_t, std::shared_ptr<const FileContents>> known_;
};

}  // namespace derail::sim::job
