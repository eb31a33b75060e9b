#pragma once

// The flags that several commands have.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "props/cli/command.h"
#include "props/findings/baseline.h"
#include "props/harness/search.h"
#include "props/zoo/catalog.h"

namespace derail::cli {

struct WorkerFlags {
  std::optional<std::int64_t> jobs;
  std::optional<std::chrono::milliseconds> hang_after;
  std::string device = "cpu";

  void declare(Command& command);
  /// The device is opened in each worker, since CUDA does not survive a fork.
  props::WorkPlan plan() const;
};

struct ReportFlags {
  std::string html;
  std::string junit;
  bool opens_on_overview = false;

  void declare(Command& command);
  /// With --html, runs the scenario again in this process for its events. Call it only once no
  /// more workers will start.
  void add_events(props::ReportCase& entry, const props::Scenario& scenario,
                  props::RunOptions options) const;
  void write(const std::string& title, const std::vector<props::ReportCase>& cases,
             props::Overview overview = {}) const;
  void write(const props::Report& report) const {
    write(report.title, cases_of(report), overview_of(report));
  }
};

struct BaselineFlags {
  std::string read_from;
  std::string write_to;

  void declare(Command& command);
  props::Baseline open(props::BaselineFormat format) const {
    return {std::move(format), read_from, write_to};
  }
};

}  // namespace derail::cli
