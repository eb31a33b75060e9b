#include "props/tools/run/checks/gradients/account.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/text/words.h"
#include "props/tools/run/checks/gradients/divergence.h"
#include "props/tools/run/checks/gradients/eval_mode.h"
#include "props/tools/run/checks/gradients/misscaled.h"
#include "props/tools/run/checks/gradients/rows.h"
#include "props/tools/run/checks/gradients/shared_data.h"
#include "props/tools/run/checks/gradients/unmoved.h"
#include "props/tools/run/checks/gradients/wrong_weights.h"

namespace derail::props::job {
namespace {

struct Reason {
  std::size_t weights = 0;
  std::set<std::string> names;

  void add(const Reach& reach) {
    ++weights;
    names.insert(reach.name);
  }
  std::string describe() const {
    return fmt::format(
        "how much {} for {}",
        weights == 1 ? "1 backward pass counts" : fmt::format("{} backward passes count", weights),
        some_names({names.begin(), names.end()}));
  }
};

/// Counts the weights that are known, and says why the others are unknown or excused.
void add_coverage(const std::vector<Reach>& reaches, Json& json) {
  std::size_t known = 0;
  std::map<std::string_view, Reason> unknown, excused;
  for (const Reach& reach : reaches) {
    if (reach.earlier.kind == Share::Kind::unknown) unknown[reach.earlier.reason].add(reach);
    for (const std::vector<Share>& of_rank : reach.window) {
      for (const Share& share : of_rank) {
        known += share.kind == Share::Kind::known ? 1 : 0;
        const bool is_unknown = share.kind == Share::Kind::unknown;
        if (!is_unknown && (share.reason.empty() || share.weight == 1)) continue;
        (is_unknown ? unknown : excused)[share.reason].add(reach);
      }
    }
  }
  json["known"] = known;
  for (const auto& [why, reason] : unknown) {
    json["unknown"] = json["unknown"].get<std::size_t>() + reason.weights;
    json["cannot_tell"].push_back(fmt::format("{}, since {}.", reason.describe(), why));
  }
  for (const auto& [why, reason] : excused) {
    json["excused"] = json["excused"].get<std::size_t>() + reason.weights;
    json["notes"].push_back(fmt::format("Excused: {}, since {}.", reason.describe(), why));
  }
}

void add_unaccounted(const RankLogs& ranks, Json& json) {
  std::map<std::string, std::set<std::string>> by_reason;
  for (const RankLog& rank : ranks) {
    for (const auto& [name, why] : rank.gradients.unaccounted) by_reason[why].insert(name);
  }
  for (const auto& [why, names] : by_reason) {
    for (const std::string& name : names) json["unaccounted"].push_back(name);
    json["cannot_tell"].push_back(fmt::format("whether the gradients of {} are applied, since {}.",
                                              some_names({names.begin(), names.end()}), why));
  }
}

void add_leftovers(const RankLogs& ranks, Json& json) {
  const auto is_cut = [](const RankLog& rank) { return rank.gradients.cut_at.has_value(); };
  if (std::ranges::any_of(ranks, is_cut)) {
    json["cannot_tell"].push_back(fmt::format(
        "the updates after {}, which are past the limit of the check.", updates_seen(ranks)));
    return;
  }
  const sim::job::GradientLog& log = ranks[0].gradients;
  const auto left = std::ranges::count(log.backwards, log.updates() + 1, &Backward::update);
  if (left > 0 && log.updates() > 0) {
    json["notes"].push_back(
        fmt::format("No update comes after the last {}.", counted(left, "backward")));
  }
}

}  // namespace

GradientAccount account_for_gradients(const RankLogs& ranks) {
  const std::vector<SharedParameter> parameters = shared_parameters(ranks);
  std::vector<Reach> reaches = find_reaches(ranks, parameters);
  excuse_intended(reaches);
  const Unmoved unmoved = find_unmoved(ranks);
  GradientAccount account{find_wrong_weights(reaches),
                          {{"updates", updates_seen(ranks)},
                           {"known", 0},
                           {"unknown", 0},
                           {"excused", 0},
                           {"rows", rows_of(reaches)},
                           {"cannot_tell", Json::array()},
                           {"unaccounted", Json::array()},
                           {"notes", unmoved.notes}}};
  for (const auto& found :
       {find_divergence(ranks, parameters, reaches), find_shared_data(ranks, parameters),
        unmoved.finding, find_misscaled(ranks, reaches), find_eval_mode(ranks)}) {
    if (found) account.findings.push_back(*found);
  }
  add_coverage(reaches, account.json);
  add_unaccounted(ranks, account.json);
  add_leftovers(ranks, account.json);
  if (!unmoved.moved_unseen.empty()) {
    account.json["cannot_tell"].push_back(
        fmt::format("whether the gradients of {} are applied, since no optimizer that derail knows "
                    "updates them.",
                    some_names(unmoved.moved_unseen)));
  } else if (!unmoved.given_otherwise.empty()) {
    account.json["cannot_tell"].push_back(fmt::format(
        "whether the gradients of {} are applied, since they do not come from backward().",
        some_names(unmoved.given_otherwise)));
  }
  return account;
}

}  // namespace derail::props::job
