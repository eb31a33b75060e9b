#include "props/harness/run.h"

namespace derail::props {

void Run::plant(EngineParts& parts) const {
  if (bug_ != nullptr && bug_->plant_in_engine) bug_->plant_in_engine(parts);
}

void Run::plant(ManagerParts& parts) const {
  if (bug_ != nullptr && bug_->plant_in_manager) bug_->plant_in_manager(parts);
}

sim::Ending Run::run_processes() {
  if (failed()) world_.scheduler().kill_all();
  sim::Ending ending = world_.run();
  const auto crash = ending.crash();
  check(kNoCrash, !crash, [&] { return *crash; });
  check(kCollectivesMatch, !ending.mismatch, [&] { return *ending.mismatch; });
  check(kNoDeadlock, !ending.deadlock, [&] { return *ending.deadlock; });
  return ending;
}

void Run::fail(const Invariant& invariant, std::string explanation) {
  violation_ = {std::string(invariant.name), explanation};
  world_.scheduler().record(sim::EventKind::violation, std::move(explanation));
  world_.scheduler().kill_all();
}

}  // namespace derail::props
