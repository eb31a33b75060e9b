#pragma once

#include <set>
#include <string>
#include <vector>

#include "sim/storage/volume.h"

namespace derail::sim {

/// A listing of a directory that has begun and not ended. For as long as it lives, it follows the
/// names that come and go there.
class OpenListing {
 public:
  OpenListing(Volume& volume, InodeId directory);
  OpenListing(const OpenListing&) = delete;
  ~OpenListing();

  /// Call it just after each change to the names of `directory`.
  static void note_change(const Volume& volume, InodeId directory);

  /// Sorted. Has each name that was there throughout, and a chosen part of those that came or went:
  /// in the plainest run, those that are there now.
  std::vector<Entry> finish(const Connection& connection);

 private:
  void follow();

  Volume& volume_;
  InodeId directory_;
  /// All that have been there at some moment.
  std::vector<Entry> seen_;
  /// Those of them that were absent at another.
  std::set<std::string> fleeting_;
};

}  // namespace derail::sim
