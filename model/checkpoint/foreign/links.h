#pragma once

#include <map>
#include <set>
#include <string>

#include "model/env/storage.h"

namespace derail {

/// As Linux allows in one path.
inline constexpr int kMaxLinksFollowed = 40;

/// Those of `doomed`, which are names in `directory`, that a symlink needs: one anywhere in the
/// rest of `directory`, or in another that is needed. Each comes with the path of such a link from
/// `directory`. Links from outside it cannot be seen.
std::map<std::string, std::string> needed_by_links(FileSystem& system, const std::string& directory,
                                                   const std::set<std::string>& doomed);

}  // namespace derail
