#pragma once

#include "model/env/collectives.h"
#include "model/env/log.h"
#include "model/env/storage.h"
#include "model/env/tasks.h"

namespace derail {

/// The outside world of one rank. What it refers to must outlive whatever is given a copy.
struct Env {
  Peers& peers;
  Tasks& tasks;
  Log& log;
  StorageFactory open_storage;
};

}  // namespace derail
