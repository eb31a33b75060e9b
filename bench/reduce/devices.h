#pragma once

#include <benchmark/benchmark.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <optional>

#include "model/backends/tensor/device.h"
#include "model/env/error.h"

namespace derail::bench {

/// Nothing, with the benchmark skipped, if the device cannot be used.
inline std::optional<c10::Device> device_or_skip(benchmark::State& state, const char* name) {
  try {
    return open_device(name);
  } catch (const UsageError&) {
    state.SkipWithMessage("no GPU");
    return std::nullopt;
  }
}

inline void wait_for(c10::Device device) {
  if (device.is_cpu()) return;
  c10::impl::VirtualGuardImpl(device.type()).synchronizeDevice(device.index());
}

}  // namespace derail::bench
