#pragma once

#include <map>
#include <set>
#include <string>

#include "model/os/descriptor.h"

namespace derail::props::crash {

/// Sees which files any process opens, by inotify. It cannot see a stat.
class OpenWatcher {
 public:
  OpenWatcher();

  /// A file is reported as `label`; a file directly in a directory, as `label` and its name. Does
  /// nothing if `path` is not there.
  void watch(const std::string& path, std::string label);
  /// What was opened since the watches were set. Ends them.
  std::set<std::string> finish();

  /// False once it may have missed something, as when the user has no more inotify watches.
  bool sees_all() const { return sees_all_; }

 private:
  Descriptor events_;
  std::map<int, std::string> labels_;
  bool sees_all_ = true;
};

}  // namespace derail::props::crash
