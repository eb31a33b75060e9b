#include "props/suites/checkpoint/failures.h"

#include <span>

#include "sim/fault_plan.h"

namespace derail::props::checkpoint {

bool faults_excuse_failure(Run& run, std::size_t first) {
  using sim::Effect;
  constexpr sim::EffectSet kHarmless{Effect::delay, Effect::short_write};
  constexpr sim::EffectSet kTransient{Effect::estale, Effect::slow_down, Effect::timeout};
  constexpr std::size_t kMostTransientFaults = 3;
  std::size_t transient = 0;
  for (const Effect effect : std::span(run.world().faults().strikes()).subspan(first)) {
    if (!kHarmless.has(effect) && (!kTransient.has(effect) || ++transient > kMostTransientFaults)) {
      return run.excuse(Excuse::failed_under_fault);
    }
  }
  return false;
}

}  // namespace derail::props::checkpoint
