#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include <cstdint>
#include <sstream>
#include <vector>

namespace derail::testing {

/// Runs RapidCheck with a fixed seed. A failure shows the shrunk values that `property` drew.
template <typename Property>
void expect_property(int cases, const Property& property) {
  rc::detail::TestListenerAdapter silent;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(),
                                rc::detail::TestParams{.seed = 1, .maxSuccess = cases}, silent);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << report.str();
}

/// Both ends included, at any size: inRange alone gives only its minimum in the first cases.
inline rc::Gen<std::int64_t> between(std::int64_t least, std::int64_t most) {
  return rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::int64_t>(least, most + 1));
}

inline bool yes_or_no(const char* name) { return *rc::gen::arbitrary<bool>().as(name); }

/// Up to `most` of what `draw` draws. It shrinks by dropping items, and within each.
template <typename Draw>
auto list_of(const char* name, int most, const Draw& draw) {
  const double scale = static_cast<double>(most) / rc::kNominalSize;
  const auto item = rc::gen::resize(rc::kNominalSize, rc::gen::exec(draw));
  return *rc::gen::scale(scale, rc::gen::container<std::vector<decltype(draw())>>(item)).as(name);
}

}  // namespace derail::testing
