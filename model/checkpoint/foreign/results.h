#pragma once

// The eval results of a model directory, whichever tool logged them.

#include <map>
#include <string>

#include "model/checkpoint/foreign/inventory.h"

namespace derail {

struct DirectoryResults {
  EvalLog log;
  /// The name that the wanted metric has in `log`.
  std::string metric;
  /// By step: the place at which the metric is something other than a plain number.
  std::map<Step, std::string> unreadable;
  /// Why there is no log at all, if there is none.
  std::string absence;
};

/// From the eval file, or else from the log in the Trainer's state, where `metric` stands for
/// "eval_<metric>", as it does for the Trainer. `metric` may be empty.
DirectoryResults read_results(Storage& storage, const Inventory& inventory,
                              const std::string& metric);

}  // namespace derail
