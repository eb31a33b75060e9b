#include "model/zero/forecast.h"

#include <algorithm>

#include "model/env/probe.h"

namespace derail {

void Forecast::begin_pass() {
  if (!uses_.empty()) expected_.swap(uses_);
  uses_.clear();
  next_ = 0;
}

void Forecast::record_use(std::size_t layer) {
  uses_.push_back(layer);
  const auto found = std::find(expected_.begin() + next_, expected_.end(), layer);
  if (found == expected_.end()) {
    probe<"engine: a layer was used that was not foreseen">();
    return;
  }
  next_ = found - expected_.begin() + 1;
}

std::vector<std::size_t> Forecast::upcoming(const Layout& layout, std::int64_t elements) const {
  std::vector<std::size_t> layers;
  std::vector<bool> listed(layout.groups.size());
  for (std::size_t at = next_; at < expected_.size() && elements > 0; ++at) {
    const std::size_t layer = expected_[at];
    if (listed[layer]) continue;
    listed[layer] = true;
    layers.push_back(layer);
    elements -= layout.groups[layer].size;
  }
  return layers;
}

}  // namespace derail
