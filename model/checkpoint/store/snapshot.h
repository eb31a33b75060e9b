#pragma once

// Reading a model directory as it was at one moment, though no listing is a snapshot.
// docs/checkpoint-protocols.md has the argument, and tests/spin a model that checks it.

#include <functional>
#include <string>

#include "model/checkpoint/store/store.h"

namespace derail {

/// A pass calls this after it has seen the saves that it will retire, and before it retires any.
/// Returns false where that is refused.
bool advance_generation(RetryingStorage& handle, const std::string& model_dir);

/// What a survey must get right.
enum class Need : std::uint8_t { all, latest };

/// `read_beside` reads more of that same moment, and returns false if it finds a change. It is
/// called for each try. Throws if every try meets a change.
Survey survey_snapshot(RetryingStorage& handle, CheckpointStore& store, Need need,
                       const std::function<bool(const Survey&, const Listing&)>& read_beside = {});

/// The directory `name` alone.
Inspection inspect_snapshot(RetryingStorage& handle, CheckpointStore& store,
                            const std::string& name, Step step);

/// What a new save must come after.
struct History {
  std::int64_t sequence = 0;
  Step highest_step = -1;
  bool has_generation = false;
};

/// Tries for as long as it takes, since a save that fails can end training.
History history_snapshot(RetryingStorage& handle, CheckpointStore& store);

}  // namespace derail
