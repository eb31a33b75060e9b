#pragma once

// Every suite, invariant and known bug, by name.

#include <string_view>
#include <vector>

#include "props/harness/suite.h"

namespace derail::props {

struct ListedSuite {
  const Suite* suite = nullptr;
  /// Its runs in each round of a search of all suites. Cheaper ones get more.
  int share = 1;
  /// Its scenarios for an exhaustive search, if it has any, given the longest call sequence.
  std::function<Enumeration(int length)> enumerate;
  /// Whether such a search also tries every schedule and crash point of each.
  bool explores = false;
};

const std::vector<ListedSuite>& all_suites();
const std::vector<Bug>& all_bugs();

/// These throw UsageError, with a suggestion, as "<place>: unknown ...".
const ListedSuite& find_suite(std::string_view name, std::string_view place);
const Bug& find_bug(std::string_view name, std::string_view place);

}  // namespace derail::props
