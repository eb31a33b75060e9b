#pragma once

#include <cstdint>
#include <string>

#include "sim/fault_plan.h"
#include "sim/job/folders.h"

namespace derail::sim::job {

/// A system call that changes a file of the private copy, or looks at what the job may change.
struct FileCall {
  /// One of call_names().
  std::string name;
  /// Absolute. A rename has both, and one is empty if it lies in TMPDIR or a cache.
  std::string path, new_path;
  bool changes = false;
  bool reads = false;
  bool syncs_all = false;
  /// Whether a rename goes between places that may be on different file systems.
  bool crosses = false;
  /// O_* of an open, RENAME_* of a rename, O_TRUNC for a truncate by name, and otherwise 0.
  std::uint64_t flags = 0;
  /// Whether it sets the file's time to the present, and changes nothing else.
  bool touches = false;
  /// Whether it only asks for the file's attributes.
  bool only_looks = false;
  /// If set, such a call gets those of this real file.
  std::string stand_in;

  /// Whether it is a rename that swaps two names, and so removes neither.
  bool exchanges() const;
  /// The errors that it can be made to give.
  EffectSet effects() const;
  /// "rename a.tmp to a".
  std::string describe(const JobFolders& folders) const;
};

int errno_of(Effect effect);

}  // namespace derail::sim::job
