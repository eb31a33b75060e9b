#pragma once

// `derail crash`, without its command line.

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "props/tools/crash/finding.h"

namespace derail::props::crash {

struct Injection {
  /// ENOSPC or EIO.
  int error = 0;
  /// Counts from 1. Without it, each call fails in a run of its own.
  std::optional<std::size_t> call;
};

struct Options {
  std::vector<std::string> program;
  std::string directory;
  /// With no text, the built-in check.
  CheckCommand check;
  CrashModel model = CrashModel::power;
  /// For the search: it starts once the program has run and its final state has passed.
  std::chrono::milliseconds time{60'000};
  /// Where failing states are kept.
  std::string out = "derail-out";
  std::optional<Injection> injection;
};

/// Throws Error if nothing could be tested. Ctrl-C ends the search early.
Findings test_program(const Options& options);

/// Throws UsageError if `path`, which `what` names, lies in the directory under test.
void require_outside(const std::string& directory, const std::string& path, std::string_view what);

}  // namespace derail::props::crash
