#include "props/cli/conform_coverage.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "model/text/words.h"

namespace derail::cli {

Json ConformCoverage::json() const {
  return {{"loops", covered.loops},
          {"stages", covered.stages},
          {"gas", covered.gas},
          {"features", covered.features},
          {"settings", covered.settings}};
}

std::vector<std::string> ConformCoverage::tested() const {
  if (covered.loops == 0) return {"Nothing."};
  const props::conform::Coverage missing = covered.missing(target);
  std::string variety = fmt::format("{} of {} loop features", covered.features.size(),
                                    covered.features.size() + missing.features.size());
  if (const std::size_t all = covered.settings.size() + missing.settings.size(); all > 0) {
    variety += fmt::format(" and {} of {}", covered.settings.size(), counted(all, "setting"));
  }
  return {
      fmt::format("{} ran to the end, at {}, with gas {}.", counted(covered.loops, "loop"),
                  props::conform::describe_stages(covered.stages), fmt::join(covered.gas, ", ")),
      fmt::format("Between them they had {}, not in every combination.", variety)};
}

std::vector<Gap> ConformCoverage::gaps() const {
  const props::conform::Coverage missing = covered.missing(target);
  std::vector<Gap> all;
  const auto add = [&](const char* name, const char* label, const auto& values) {
    if (values.empty()) return;
    all.push_back({"conform", name, fmt::format("{} {}.", label, fmt::join(values, ", "))});
  };
  if (!ranks.config_file.empty() && !target.config) {
    all.push_back(
        {"conform", "the config", fmt::format("--config, which {} does not take.", target.name)});
  }
  add("other stages", "Stage", missing.stages);
  add("other accumulations", "Gas", missing.gas);
  add("other loop features", "Loops with", missing.features);
  add("other settings", "Settings:", missing.settings);
  return all;
}

}  // namespace derail::cli
