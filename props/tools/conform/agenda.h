#pragma once

#include <deque>
#include <optional>

#include "props/tools/conform/target.h"

namespace derail::props::conform {

/// The loops that most people write, under each variant, model and optimizer of the target. Their
/// faults matter most, so they are listed and not left to chance. The most used come first.
class Agenda {
 public:
  explicit Agenda(const Description& target);

  /// Nothing once all have been taken.
  std::optional<Case> next();
  /// No more cases that would break down as this one did.
  void retire(const Case& test);
  /// No more cases with all of these settings.
  void drop(const Words& settings);

 private:
  std::deque<Case> cases_;
};

}  // namespace derail::props::conform
