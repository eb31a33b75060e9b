#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "props/tools/crash/trials.h"

namespace derail::props::crash {

/// Death fails from point `first` to `last`, and passes on either side. This is the first of
/// `checked`, points in that stretch, at which no save is under way as far as the check can see:
/// the new files that it opens are complete, and are named like those that it opens after the
/// stretch, but none is among those. So they are a whole save, which only the next one hides.
std::optional<std::size_t> find_whole_save(Trials& trials, std::size_t first, std::size_t last,
                                           const std::vector<std::size_t>& checked);

}  // namespace derail::props::crash
