#pragma once

#include <cstdint>
#include <string>

#include "model/checkpoint/directory.h"
#include "model/checkpoint/parts.h"
#include "model/checkpoint/prune/step_locks.h"
#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

inline constexpr const char* kPrunerHelperName = "pruner helper";

enum class PassKind : std::uint8_t {
  managed,  ///< A manager's: it clears leftovers too, and stops as soon as it sees no work.
  outside,  ///< It only reports leftovers.
  dry_run,
};

struct PassContext {
  RetryingStorage& handle;
  std::string model_dir;
  RetentionPolicy policy;
  PassKind kind = PassKind::managed;
  std::uint64_t writer = 0;
  StepLocks& locks;
  const ManagerParts& parts;
};

/// Lists, decides, makes durable what the decision relies on, hides, and deletes. Throws no Error.
PruneReport run_pass(const PassContext& context);

}  // namespace derail
