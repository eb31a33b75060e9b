#pragma once

// What can be checked of other tools' files without running those tools. Nothing is unpickled.

#include <set>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/folder.h"

namespace derail {

struct FileChecks {
  /// What was checked, as "zip CRC-32".
  std::set<std::string> methods;
  /// Each names a file.
  std::vector<std::string> problems;
  /// The files in which a changed byte may go unseen.
  std::vector<std::string> without_checksum;
};

FileChecks check_files(Storage& storage, const Folder& folder);

/// The files that a *.index.json spreads its tensors over, by path from the folder. Throws Error if
/// one is not in the folder.
std::set<std::string> read_weight_index(Storage& storage, const Folder& folder,
                                        const std::string& name);

}  // namespace derail
