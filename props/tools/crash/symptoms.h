#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "props/tools/crash/state.h"

namespace derail::props::crash {

/// One way in which the check fails. One cause can have several, and a loud one must not hide a
/// silent one.
struct Symptom {
  std::string failure;
  /// The first that showed it, and where that is kept, if it is.
  State state;
  std::string directory;
};

/// Failures that differ only in their numbers are one symptom.
class Symptoms {
 public:
  static constexpr std::size_t kMost = 100;

  void add(const std::string& failure, const State& state);
  const std::vector<Symptom>& list() const { return list_; }
  /// Whether there were more than kMost.
  bool overflowed() const { return overflowed_; }

 private:
  std::vector<Symptom> list_;
  bool overflowed_ = false;
};

}  // namespace derail::props::crash
