#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "model/zero/layout.h"

namespace derail {

/// Guesses which layers a pass will use next, from those that the last such pass used. A wrong
/// guess costs traffic, and changes no result.
class Forecast {
 public:
  explicit Forecast(std::vector<std::size_t> expected) : expected_(std::move(expected)) {}

  void begin_pass();
  void record_use(std::size_t layer);
  /// The next layers, each once, until they add up to `elements` or more.
  std::vector<std::size_t> upcoming(const Layout& layout, std::int64_t elements) const;
  /// The uses of the pass under way, or of the last one.
  const std::vector<std::size_t>& uses() const { return uses_; }

 private:
  std::vector<std::size_t> expected_;
  std::size_t next_ = 0;
  std::vector<std::size_t> uses_;
};

}  // namespace derail
