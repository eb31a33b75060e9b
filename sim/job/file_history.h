#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sim/job/file_call.h"
#include "sim/job/place.h"
#include "sim/process/file_view.h"

namespace derail::sim::job {

/// A file or folder that a job has made or written.
struct WrittenFile {
  /// Absolute.
  std::string path;
  bool is_folder = false;
  /// The code that gave it its name. That is the same in each run, also if the name is random.
  std::string origin;
  /// Where the job made it.
  CodePlace place;
  /// The job that last wrote it, and when, in the order of all changes of the run.
  int job = 0;
  std::uint64_t written = 0;
  /// That job's updates when it set about writing it.
  std::int64_t after_update = 0;
  /// When it got its name; 0 if it was there before the run.
  std::uint64_t named = 0;
  /// Which has it, where each machine has its own.
  int disk = 0;

  // These are set in a FileWrite.
  /// Whether that made it, and did not just write to it.
  bool is_new = false;
  /// False for text, pictures and sound.
  bool may_hold_tensors = false;
  bool is_symlink = false;
  /// CodePlace::line of the call that removed it, if one did.
  std::string removed_at;
};

/// What the jobs of one run have written and not removed, from their calls.
class FileHistory {
 public:
  /// Who makes a call.
  struct Writer {
    int job = 0;
    std::int64_t after_update = 0;
    std::string stack;
    CodePlace place;
    int disk = 0;
  };
  /// By path. A power loss may have taken some away.
  using Files = std::map<std::string, WrittenFile>;

  /// `call` has succeeded, and `existed` is whether its path led to something before. Returns what
  /// it has removed.
  std::vector<WrittenFile> add(const FileCall& call, bool existed, const FileView& view,
                               const Writer& writer);

  /// Those of all disks. Of several at one path it has the first, with the latest times of any.
  const Files& files() const;
  const Files& files_on(int disk) const { return disks_[disk]; }
  /// That of the last change.
  std::uint64_t time() const { return time_; }

 private:
  void made(const std::string& path, bool is_folder, const Writer& writer);
  void wrote(const std::string& path, const Writer& writer);
  /// What a rename takes along, by the rest of its path.
  using Moving = std::map<std::string, WrittenFile>;
  /// `from` is empty for what comes from a place that is not followed.
  Moving taken(const std::string& from, int disk);
  /// What `is_displaced` is no new save, though it has a new name.
  void moved(const Moving& files, const std::string& to, const FileView& view, const Writer& writer,
             bool is_displaced = false);
  void exchanged(const FileCall& call, const FileView& view, const Writer& writer);
  /// Returns all that goes with it.
  std::vector<WrittenFile> removed(const std::string& path, int disk);

  mutable std::map<int, Files> disks_;
  /// Made when it is asked for, and only if there are several disks.
  mutable std::optional<Files> of_all_disks_;
  std::uint64_t time_ = 0;
};

}  // namespace derail::sim::job
