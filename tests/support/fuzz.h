#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace derail::testing {

/// `count` damaged copies of `sample`: flipped, cut, repeated and inserted bytes, and extreme
/// numbers. The same for one seed.
std::vector<std::string> mutations(const std::string& sample, int count, std::uint64_t seed = 1);

}  // namespace derail::testing
