#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/crash/report.h"
#include "props/tools/crash/story.h"

namespace derail::props::crash {
namespace {

constexpr std::size_t kUntriedFilesNamed = 6;

std::string untried_files(std::vector<std::string> names) {
  for (std::string& name : names) name = name == "./" ? "the top directory" : shown(name);
  return in_prose(names, kUntriedFilesNamed);
}

}  // namespace

std::vector<std::string> tested_in(const Findings& findings) {
  std::vector<std::string> parts;
  for (const Coverage& each : findings.coverage) {
    if (each.tried == 0) continue;
    const std::string count =
        findings.total_is_known
            ? fmt::format("{} of {}", each.tried, counted(each.total, findings.unit))
            : counted(each.tried, findings.unit);
    parts.push_back(fmt::format("{} in {}", fault_in_words(each.fault), count));
  }
  if (parts.empty()) return {};
  return {fmt::format("One run, with {}.", in_prose(parts))};
}

std::vector<Gap> gaps_in(const Options& options, const Findings& findings) {
  std::vector<Gap> gaps;
  for (const Coverage& each : findings.coverage) {
    const std::string fault(fault_in_words(each.fault));
    if (each.tried == 0 && each.total > 0) {
      gaps.push_back({"crash", fault, fmt::format("No {} was tried.", fault)});
    } else if (!each.never_tried.empty()) {
      gaps.push_back(
          {"crash", fault,
           fmt::format("No {} was aimed at {}.", fault, untried_files(each.never_tried))});
    }
  }
  if (findings.unit == "call") {
    gaps.push_back({"crash", "crashes", "No crash was tried, only injected errors."});
  } else if (options.model == CrashModel::kill) {
    gaps.push_back({"crash", "power loss", "No power loss was tried, since --model is kill."});
  } else if (std::ranges::count(findings.coverage, "power", &Coverage::fault) == 0) {
    gaps.push_back({"crash", "power loss", "No power loss was tried."});
  }
  return gaps;
}

}  // namespace derail::props::crash
