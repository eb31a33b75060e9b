#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "props/harness/draw.h"
#include "props/harness/scenario.h"
#include "sim/trace.h"

namespace derail::props {

/// A hash of something that a run did, such as two calls that raced.
using Feature = std::uint64_t;

/// What a guided search needs to know of a suite.
struct Guide {
  /// Besides the probes, which the search adds.
  std::function<std::vector<Feature>(std::span<const sim::Event>)> features;
  /// A few calls of the run that are worth a further fault, as faults whose effect is left open.
  std::function<std::vector<sim::Fault>(std::span<const sim::Event>)> targets;
  /// Changes the workload or the faults a little.
  std::function<void(Draw&, Scenario&, const std::vector<sim::Fault>& targets)> mutate;
};

}  // namespace derail::props
