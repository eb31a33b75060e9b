#pragma once

#include <string_view>
#include <utility>
#include <vector>

namespace derail::sim::job {

/// The name and the text of each file of sim/job/python, as they were when the program was built.
const std::vector<std::pair<std::string_view, std::string_view>>& rank_python();

}  // namespace derail::sim::job
