#pragma once

// What a search of `derail conform` has covered, and what it has not.

#include <string>
#include <vector>

#include "props/cli/verdict.h"
#include "props/tools/conform/coverage.h"
#include "props/tools/conform/ranks.h"

namespace derail::cli {

struct ConformCoverage {
  const props::conform::Coverage& covered;
  const props::conform::Description& target;
  const props::conform::RankOptions& ranks;

  Json json() const;
  /// The summary, a sentence each.
  std::vector<std::string> tested() const;
  std::vector<Gap> gaps() const;
};

}  // namespace derail::cli
