#pragma once

#include <gtest/gtest.h>

#include "props/harness/execute.h"

namespace derail::testing {

/// A suite must accept the faults that it draws, and the address of each call that it makes.
inline void expect_every_address_is_possible(const props::Suite& suite, std::uint64_t runs) {
  const props::FaultTargets targets = suite.fault_targets().value();
  for (std::uint64_t seed = 0; seed < runs; ++seed) {
    props::Scenario scenario = props::draw_scenario(suite, seed);
    EXPECT_NO_THROW(props::require_possible_addresses(scenario, targets));
    scenario.faults = {{.effect = sim::Effect::delay, .times = 400}};
    scenario.faults = props::execute(suite, scenario, {.addresses = true}).addresses;
    EXPECT_NO_THROW(props::require_possible_addresses(scenario, targets));
  }
}

}  // namespace derail::testing
