#pragma once

#include <memory>

#include "model/env/storage.h"
#include "sim/fault.h"
#include "sim/scheduler.h"
#include "sim/trace.h"

namespace derail::sim {

/// The simulated storage that all processes of a world share.
class Disk {
 public:
  virtual ~Disk() = default;
  /// A handle for code under test on the machine `client`. Each call goes through
  /// Scheduler::enter, and is recorded.
  virtual std::unique_ptr<Storage> connect(int client) = 0;
  /// A handle for set-up and for oracles: current, with no events, faults or choices.
  virtual std::unique_ptr<Storage> inspect() = 0;
  /// Keeps what is durable and a chosen part of the rest.
  virtual void lose_power() = 0;
  virtual StorageSnapshot snapshot() const = 0;
};

std::unique_ptr<Disk> make_disk(Profile profile, Scheduler& scheduler);

}  // namespace derail::sim
