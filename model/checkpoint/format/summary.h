#pragma once

// engine.json: all of an engine's state that is not a tensor.

#include <string>

#include "model/checkpoint/checkpoint.h"
#include "model/env/storage.h"
#include "model/zero/state_summary.h"

namespace derail {

inline constexpr const char* kSummaryFile = "engine.json";

std::string format_summary(const StateSummary& summary);

/// Leaves ParameterInfo::used false, since each rank's shard has its own. Throws UsageError if the
/// checkpoint holds no engine, or one of a newer format.
StateSummary read_summary(CheckpointReader& reader);

/// Calls `parse`. Whatever it finds wrong with a stored file is damage, and not the caller's fault.
template <typename Parse>
auto parse_stored(const Parse& parse) {
  try {
    return parse();
  } catch (const StorageError&) {
    throw;
  } catch (const CheckpointGone&) {
    throw;
  } catch (const Error& error) {
    throw CheckpointDamaged(error.what());
  }
}

}  // namespace derail
