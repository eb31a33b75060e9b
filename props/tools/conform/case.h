#pragma once

// What derail asks of a framework.

#include <set>
#include <string>
#include <string_view>

#include "props/suites/window/contract.h"
#include "props/suites/window/ops.h"

namespace derail::props::conform {

/// Names of features and of settings.
using Words = std::set<std::string, std::less<>>;

bool includes(const Words& whole, const Words& part);
Words united(Words first, const Words& second);
/// "bf16+offload", and back.
std::string join_words(const Words& words);
Words split_words(std::string_view text);

struct Loop {
  int gas = 1;
  bool managed = true;
  Ops ops;

  WindowRules rules() const { return {.gas = gas, .managed = managed}; }
  bool operator==(const Loop&) const = default;
};

/// A loop under some of the driver's settings, at any stage.
struct Case {
  Loop loop;
  Words settings;
};

/// "gas 2, bf16: backward step". With its ops folded, unless `exact`.
std::string describe(const Case& test, bool exact = false);

}  // namespace derail::props::conform
