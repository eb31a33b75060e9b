#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "model/text/json.h"
#include "props/findings/cases.h"

namespace derail::props {
namespace {

constexpr std::string_view kPage =
#include "props/findings/page.html.inc"
    ;
constexpr std::string_view kScript =
#include "props/findings/page.js.inc"
    ;
constexpr std::string_view kChartScript =
#include "props/findings/chart.js.inc"
    ;
constexpr std::string_view kOverviewScript =
#include "props/findings/overview.js.inc"
    ;

constexpr std::array kKindNames = {"call", "collective", "log", "milestone", "fault", "violation"};
constexpr std::array kVerdictNames = {"passed", "partial", "failed", "error", "skipped"};
/// Browsers slow down past this. The end of a run is what matters, so the start is left out.
constexpr std::size_t kMostEvents = 20'000;

Json listing_json(const std::vector<sim::ListedPath>& listing) {
  Json json = Json::array();
  for (const sim::ListedPath& entry : listing) {
    json.push_back(Json::array({entry.path, entry.detail}));
  }
  return json;
}

Json counts_json(const std::map<int, double>& counts) {
  Json json = Json::object();
  for (const auto& [micro_batch, count] : counts) json[std::to_string(micro_batch)] = count;
  return json;
}

Json case_json(const ReportCase& entry) {
  const std::size_t omitted = entry.events.size() - std::min(entry.events.size(), kMostEvents);
  Json events = Json::array();
  Json snapshots = Json::array();
  const sim::StorageSnapshot* latest = nullptr;
  for (const sim::Event& event : std::span(entry.events).subspan(omitted)) {
    if (event.storage && event.storage.get() != latest) {
      latest = event.storage.get();
      snapshots.push_back(
          {{"visible", listing_json(latest->visible)}, {"durable", listing_json(latest->durable)}});
    }
    events.push_back({{"ms", static_cast<double>(event.time.count()) / 1e6},
                      {"lane", event.lane},
                      {"kind", kKindNames[static_cast<int>(event.kind)]},
                      {"text", event.text},
                      {"link", event.link == 0 ? "" : std::to_string(event.link)},
                      {"snapshot", static_cast<int>(snapshots.size()) - 1}});
  }
  Json updates = Json::array();
  for (const UpdateCounts& update : entry.updates) {
    updates.push_back({{"label", update.label},
                       {"expected", counts_json(update.expected)},
                       {"actual", counts_json(update.actual)}});
  }
  Json json = {{"group", entry.group},
               {"name", entry.name},
               {"verdict", kVerdictNames[static_cast<int>(entry.verdict)]},
               {"headline", entry.headline},
               {"story", entry.story},
               {"omitted", omitted},
               {"events", events},
               {"snapshots", snapshots},
               {"updates", updates}};
  if (!entry.figures.is_null()) json.update(entry.figures);
  return json;
}

}  // namespace

std::string html_report(const std::string& title, const std::vector<ReportCase>& cases,
                        const Overview& overview) {
  Json data = {{"title", title},
               {"subject", overview.subject},
               {"overview", overview.comes_first},
               {"facts", Json::array()},
               {"tested", overview.tested},
               {"not_tested", overview.not_tested},
               {"charts", overview.charts},
               {"cases", Json::array()}};
  for (const auto& [name, value] : overview.facts) {
    data["facts"].push_back({{"name", name}, {"value", value}});
  }
  std::vector<std::string> scripts;
  for (const ReportCase& entry : cases) {
    Json& shown = data["cases"].emplace_back(case_json(entry));
    if (!shown.contains("picture")) continue;
    Json& script = shown["picture"]["script"];
    if (std::ranges::count(scripts, script.get<std::string>()) == 0) scripts.push_back(script);
    script = std::ranges::find(scripts, script.get<std::string>()) - scripts.begin();
  }

  // The script puts users' text only into text nodes, and no '<' of theirs can end this element.
  std::string page = std::string(kPage) + R"(<script id="data" type="application/json">)";
  for (const char c : dump_json(data)) page += c == '<' ? "\\u003c" : std::string(1, c);
  return page + fmt::format("</script>\n<script>\n{}\n{}\n{}\nstart([{}]);\n</script>\n", kScript,
                            kChartScript, kOverviewScript, fmt::join(scripts, ",\n"));
}

}  // namespace derail::props
