#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "sim/record/recording.h"

namespace derail::sim {

/// Where a program changes things outside the recorded directory. No state shows those changes, so
/// a save that goes there is not tested. Paths are any that lead there from this process.
class OutsideChanges {
 public:
  void file_changed(const std::string& path);
  /// Unlike file_changed, it does not follow a symlink at the end.
  void name_changed(const std::string& path);
  /// `to` is from the recorded directory.
  void moved_in(const std::string& from, const std::string& to);

  /// Fills in `links_out` and `written_outside`, and warns of what was moved in.
  void add_to(RecordedRun& run) const;

 private:
  void add(std::string path);

  std::set<std::string> changed_;
  std::string first_move_;
  std::size_t moves_ = 0;
};

}  // namespace derail::sim
