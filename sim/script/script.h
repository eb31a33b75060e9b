#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "sim/script/address.h"
#include "sim/script/question.h"
#include "sim/storage/posix_model.h"

namespace derail::sim {

/// Stops a task before one point until another has been passed, and at the latest until nothing
/// else can happen.
struct Hold {
  Address before;
  std::optional<Address> until;

  bool operator==(const Hold&) const = default;
};

/// The answer to a question that is asked during the calls `at`.
struct Answer {
  Question question = Question::delay_seconds;
  std::int64_t value = 0;
  Address at{.nth = Address::kEvery};
};

/// What a power loss does with the unsynced changes that `change` names by its call and path.
struct CrashRule {
  Address change{.nth = Address::kEvery};
  Fate fate;
  /// Which power loss of the run, from 1.
  std::int64_t power_loss = Address::kEvery;
};

/// The choices of a run that matter, addressed by meaning. Unlike a Recording, it still says the
/// same when the code under test makes other calls. The strategy makes the remaining choices.
struct Script {
  std::vector<Hold> holds;
  /// Of those that match, the first counts.
  std::vector<Answer> answers;
  std::vector<CrashRule> crash_rules;

  bool empty() const { return holds.empty() && answers.empty() && crash_rules.empty(); }
};

}  // namespace derail::sim
