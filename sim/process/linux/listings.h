#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <string>

#include "sim/process/file_view.h"
#include "sim/process/linux/rewrite.h"

namespace derail::sim {

/// Answers getdents64 for folders whose entries are partly the user's and partly in a layer.
class Listings {
 public:
  /// `opened` is the kernel's name for the descriptor, and `folder` what the program has there.
  Rewrite next(const Stop& stop, const FileView& view, const Found& folder,
               const std::string& opened);

 private:
  struct Listing {
    std::string opened;
    std::deque<ListedName> left;
  };
  /// By process and descriptor.
  std::map<std::pair<pid_t, int>, Listing> listings_;
};

}  // namespace derail::sim
