#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace derail {

/// A rare branch, and how often this process took it. One named "corner: ..." takes a long search,
/// so a kept scenario must reach it.
struct ProbeSite {
  explicit ProbeSite(std::string_view probe_name);
  std::string_view name;
  std::atomic<std::uint64_t> hits = 0;
};

/// Every probe in the program, reached or not.
const std::vector<ProbeSite*>& probe_sites();

template <std::size_t Size>
struct ProbeName {
  constexpr ProbeName(const char (&literal)[Size]) { std::copy_n(literal, Size, text); }
  char text[Size]{};
};

template <ProbeName Name>
inline ProbeSite probe_site{Name.text};

/// Marks a rare branch, as in `probe<"prune: pin came during the pass">()`, so that a search can
/// show that it got there. The common path has none, and so pays nothing.
template <ProbeName Name>
void probe() {
  probe_site<Name>.hits.fetch_add(1, std::memory_order_relaxed);
}

}  // namespace derail
