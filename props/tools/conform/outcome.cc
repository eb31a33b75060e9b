#include "props/tools/conform/outcome.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "model/text/words.h"

namespace derail::props::conform {
namespace {

using Ending = Outcome::Ending;

double rounded(double count) {
  if (!std::isfinite(count) || std::abs(count) > 1e15) return kNotFinite;
  const double whole = std::round(count);
  if (std::abs(count - whole) <= kRounding * std::abs(whole)) return whole + 0.0;
  return std::stod(fmt::format("{:.2g}", static_cast<double>(static_cast<float>(count))));
}

/// For each micro-batch, its count so far at each place on each rank.
using Totals = std::vector<std::vector<double>>;

std::map<std::size_t, Totals> read_totals(const std::vector<JsonView>& replies, const Loop& loop) {
  const std::size_t batches = std::max<std::size_t>(1, count_ops(loop.ops, OpKind::backward));
  std::map<std::size_t, Totals> by_op;
  for (const JsonView& reply : replies) {
    for (const JsonView& reading : reply["readings"].items()) {
      Totals& totals = by_op[reading["op"].integer(0, std::ssize(loop.ops) - 1)];
      totals.resize(batches);
      std::size_t batch = 0;
      for (const JsonView& places : reading["applied"].items(batches)) {
        for (const JsonView& place : places.items()) {
          totals[batch].push_back(place.json().is_null() ? kNotFinite : place.number());
        }
        ++batch;
      }
    }
  }
  return by_op;
}

Update difference(std::size_t op, const Totals& before, const Totals& after) {
  Update update{.op = op};
  for (std::size_t batch = 0; batch < after.size(); ++batch) {
    Count count;
    for (std::size_t place = 0; place < after[batch].size(); ++place) {
      const bool known = batch < before.size() && place < before[batch].size();
      count.insert(rounded(after[batch][place] - (known ? before[batch][place] : 0)));
    }
    if (!count.empty() && count != Count{0}) update.counts[static_cast<int>(batch)] = count;
  }
  return update;
}

std::string describe_count(int batch, const Count& count) {
  if (count.contains(kNotFinite)) return fmt::format("{} (not finite)", batch);
  if (count == Count{1}) return std::to_string(batch);
  return fmt::format("{} (x{})", batch, fmt::join(count, " or x"));
}

struct SymptomWords {
  std::string_view name;
  std::string_view meaning;
};

constexpr SymptomWords kSymptomWords[] = {
    {"hang", "the ranks hang"},
    {"crash", "a rank dies"},
    {"refusal", "it raises an error"},
    {"not-finite", "inf or NaN reaches the weights"},
    {"uneven", "ranks or shards disagree"},
    {"repeated", "a micro-batch counts more than once"},
    {"scaled", "a micro-batch is scaled"},
    {"dropped", "a micro-batch is dropped"},
    {"kept", "a micro-batch that should be discarded counts"},
    {"moved", "a micro-batch counts at another step"},
    {"partly-dropped", "some parameters lose a micro-batch"},
    {"partly-repeated", "some parameters get a micro-batch again"},
    {"unlike-one-batch", "the weights are not those that the same data gives as one batch"},
};

/// Compares update by update, since the places behind a count are not known.
std::set<Symptom> partial_symptoms(const Outcome& actual, const Outcome& expected) {
  std::set<Symptom> symptoms;
  for (const Update& update : actual.updates) {
    const auto due = std::ranges::find(expected.updates, update.op, &Update::op);
    for (const auto& [batch, count] : update.counts) {
      const double right = due != expected.updates.end() && due->counts.contains(batch) ? 1 : 0;
      if (*count.begin() < right) symptoms.insert(Symptom::partly_dropped);
      if (*count.rbegin() > right) symptoms.insert(Symptom::partly_repeated);
    }
  }
  return symptoms;
}

}  // namespace

Outcome contract_outcome(const Loop& loop) {
  Outcome outcome;
  for (const ExpectedUpdate& expected : predict(loop.ops, loop.rules()).updates) {
    Update& update = outcome.updates.emplace_back(expected.op);
    for (const int batch : expected.micro_batches) update.counts[batch] = {1};
  }
  return outcome;
}

Outcome expected_outcome(const Case& test) {
  return test.probe == Probe::optimizer ? Outcome{} : contract_outcome(test.loop);
}

Outcome read_outcome(const std::vector<JsonView>& replies, const Loop& loop) {
  Outcome outcome = read_ending(replies, loop);
  Totals before;
  for (auto& [op, totals] : read_totals(replies, loop)) {
    const Update update = difference(op, before, totals);
    before = std::move(totals);
    if (!update.counts.empty()) outcome.updates.push_back(update);
    const auto spoilt = [](const auto& entry) { return entry.second.contains(kNotFinite); };
    if (std::ranges::any_of(update.counts, spoilt)) break;
  }
  return outcome;
}

Outcome read_ending(const std::vector<JsonView>& replies, const Loop& loop) {
  Outcome outcome;
  for (const JsonView& reply : replies) {
    const std::optional<JsonView> error = reply.find("error");
    if (!error) continue;
    outcome.ending = Ending::refused;
    outcome.message = shortened((*error)["text"].string(), 200);
    const std::int64_t op = (*error)["op"].integer(-1, std::ssize(loop.ops) - 1);
    if (op >= 0) outcome.refused_op = op;
    break;
  }
  return outcome;
}

std::set<Symptom> symptoms_of(const Outcome& actual, const Outcome& expected) {
  if (actual.same_as(expected)) return {};
  if (actual.ending == Ending::hung) return {Symptom::hang};
  if (actual.ending == Ending::crashed) return {Symptom::crash};
  if (actual.ending == Ending::refused) return {Symptom::refusal};
  if (actual.deviation) {
    return {actual.deviation->share == kNotFinite ? Symptom::not_finite
                                                  : Symptom::unlike_one_batch};
  }

  struct Tally {
    double actual = 0;
    bool expected = false;
  };
  std::map<int, Tally> tallies;
  std::set<Symptom> symptoms;
  for (const Update& update : actual.updates) {
    for (const auto& [batch, count] : update.counts) {
      if (count.contains(kNotFinite)) return {Symptom::not_finite};
      if (count.size() > 1) symptoms.insert(Symptom::uneven);
      tallies[batch].actual += *count.rbegin();
    }
  }
  if (!symptoms.empty()) return symptoms;
  for (const Update& update : expected.updates) {
    for (const auto& entry : update.counts) tallies[entry.first].expected = true;
  }
  for (const auto& [batch, tally] : tallies) {
    if (!tally.expected) {
      symptoms.insert(Symptom::kept);
    } else if (tally.actual == 0) {
      symptoms.insert(Symptom::dropped);
    } else if (tally.actual != 1) {
      const bool whole = tally.actual > 1 && tally.actual == std::round(tally.actual);
      symptoms.insert(whole ? Symptom::repeated : Symptom::scaled);
    }
  }
  if (symptoms.empty()) symptoms.insert(Symptom::moved);
  return symptoms;
}

std::set<Symptom> symptoms_of(const Outcome& actual, const Case& test) {
  const Outcome expected = expected_outcome(test);
  const std::set<Symptom> symptoms = symptoms_of(actual, expected);
  const bool partial = test.probe == Probe::model && symptoms.contains(Symptom::uneven);
  return partial ? partial_symptoms(actual, expected) : symptoms;
}

std::string_view name_of(Symptom symptom) {
  return kSymptomWords[static_cast<std::size_t>(symptom)].name;
}

std::string_view meaning_of(Symptom symptom) {
  return kSymptomWords[static_cast<std::size_t>(symptom)].meaning;
}

std::string describe(const Outcome& outcome, Probe probe) {
  std::vector<std::string> pieces;
  if (const std::optional<Deviation>& off = outcome.deviation) {
    const std::string size =
        off->share == kNotFinite ? "not finite" : fmt::format("{:.0f}% off", 100 * off->share);
    pieces.push_back(fmt::format("after op {} a parameter is {}", off->op, size));
  }
  for (const Update& update : outcome.updates) {
    std::vector<std::string> counts;
    for (const auto& [batch, count] : update.counts) counts.push_back(describe_count(batch, count));
    pieces.push_back(fmt::format("op {} applies {}", update.op, fmt::join(counts, ", ")));
  }
  if (outcome.refused()) {
    const std::string place =
        outcome.refused_op ? fmt::format("op {}", *outcome.refused_op) : "the set-up";
    pieces.push_back(fmt::format("{} raises {}", place, outcome.message));
  }
  if (outcome.broke_down()) pieces.push_back(outcome.message);
  if (!pieces.empty()) return fmt::to_string(fmt::join(pieces, "; "));
  return probe == Probe::optimizer ? "the weights of one batch" : "nothing is applied";
}

Json to_json(const Outcome& outcome) {
  Json json = {{"updates", Json::array()}};
  for (const Update& update : outcome.updates) {
    Json counts = Json::object();
    for (const auto& [batch, count] : update.counts) {
      Json values = Json::array();
      for (const double value : count) {
        const bool whole = value != kNotFinite && value == std::round(value);
        values.push_back(whole ? Json(static_cast<std::int64_t>(value)) : Json(value));
      }
      counts[std::to_string(batch)] = values.size() == 1 ? values[0] : values;
    }
    json["updates"].push_back({{"op", update.op}, {"counts", counts}});
  }
  if (outcome.deviation) {
    json["deviation"] = {{"op", outcome.deviation->op}, {"share", outcome.deviation->share}};
  }
  if (outcome.ending != Ending::finished) {
    json["error"] = {{"kind", name_of(*symptoms_of(outcome, Outcome{}).begin())},
                     {"op", outcome.refused_op ? Json(*outcome.refused_op) : Json()},
                     {"text", outcome.message}};
  }
  return json;
}

std::string describe_stages(const std::set<int>& stages) {
  return fmt::format("stage{} {}", stages.size() == 1 ? "" : "s", fmt::join(stages, ", "));
}

std::vector<std::string> comparison(const Case& test, const std::map<int, Outcome>& stages) {
  constexpr std::string_view kReference = "contract";
  std::vector<std::pair<std::set<int>, std::string>> groups;
  for (const auto& [stage, outcome] : stages) {
    const std::string text = describe(outcome, test.probe);
    auto group = std::ranges::find(groups, text, [](const auto& entry) { return entry.second; });
    if (group == groups.end()) group = groups.insert(group, {{}, text});
    group->first.insert(stage);
  }
  std::size_t width = kReference.size();
  for (const auto& group : groups) width = std::max(width, describe_stages(group.first).size());
  std::vector lines = {
      fmt::format("{:{}}  {}", kReference, width, describe(expected_outcome(test), test.probe))};
  for (const auto& [members, text] : groups) {
    lines.push_back(fmt::format("{:{}}  {}", describe_stages(members), width, text));
  }
  return lines;
}

}  // namespace derail::props::conform
