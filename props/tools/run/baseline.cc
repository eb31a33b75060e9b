#include "props/tools/run/baseline.h"

#include <algorithm>

#include "model/text/words.h"
#include "props/harness/baseline_file.h"
#include "props/tools/run/causes.h"

namespace derail::props::job {

Baseline::Baseline(const JsonView& document) {
  std::vector<std::string_view> names;
  for (const Cause* cause : kCauses) names.push_back(cause->invariant.name);
  for (const JsonView& entry : baseline_entries(document, "run")) {
    entry.allow_only({"name", "note"});
    const std::string name = entry["name"].string();
    if (std::ranges::count(names, name) == 0)
      entry["name"].fail(unknown_word("cause", name, names));
    causes_.insert(name);
  }
}

bool Baseline::covers(const JobFinding& found) const {
  return causes_.contains(found.finding.scenario.found);
}

std::vector<std::string> Baseline::unseen(const std::vector<JobFinding>& findings) const {
  std::set<std::string> left = causes_;
  for (const JobFinding& found : findings) left.erase(found.finding.scenario.found);
  return {left.begin(), left.end()};
}

Json Baseline::document(const std::vector<JobFinding>& findings) {
  Json entries = Json::array();
  for (const JobFinding& found : findings) {
    entries.push_back({{"name", found.finding.scenario.found}});
  }
  return baseline_document("run", entries);
}

}  // namespace derail::props::job
