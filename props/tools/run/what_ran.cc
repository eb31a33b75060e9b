// The report's first line.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/env/files.h"
#include "model/text/words.h"
#include "props/tools/run/report.h"
#include "sim/process/paths.h"

namespace derail::props::job {
namespace {

constexpr std::size_t kLongestFolderShown = 80;

/// That of the first rank that trains, with what only others have: a stage may run other kernels.
sim::job::Setup setup_of_all(const Reference& reference) {
  if (reference.uninterrupted.ranks.empty()) return {};
  sim::job::Setup all = reference.uninterrupted.ranks[reference.first_training_rank()].setup;
  for (const sim::job::RankLog& rank : reference.uninterrupted.ranks) {
    all.strategies.insert(rank.setup.strategies.begin(), rank.setup.strategies.end());
    all.stand_ins.insert(rank.setup.stand_ins.begin(), rank.setup.stand_ins.end());
  }
  return all;
}

/// The commonest, since an epoch may end with a short window. 0 if there is no update.
std::int64_t usual_micro_batches(const Reference& reference) {
  if (reference.updates() == 0) return 0;
  std::map<std::int64_t, int, std::greater<>> counts;
  for (const auto& step : reference.uninterrupted.ranks[reference.first_training_rank()].steps) {
    if (step.micro_batches > 0) ++counts[step.micro_batches];
  }
  const auto usual = std::ranges::max_element(counts, {}, [](auto each) { return each.second; });
  return usual == counts.end() ? 1 : usual->first;
}

/// The innermost that has all saves, as the user knows it. Empty if there is none.
std::string folder_of_saves(const Reference& reference) {
  std::string folder;
  for (const FileWrite& write : reference.uninterrupted.writes) {
    const std::optional<WrittenFile> save = reference.saves.made_by(write);
    if (!save) continue;
    if (folder.empty()) folder = parent_path(save->path);
    while (!sim::lies_in(save->path, folder) && folder != parent_path(folder)) {
      folder = parent_path(folder);
    }
  }
  if (folder.empty()) return {};
  const std::string shown = reference.shown_whole(folder);
  return shown.ends_with('/') ? shown : shown + '/';
}

}  // namespace

void describe_what_ran(const Reference& reference, Report& report) {
  const sim::job::Setup setup = setup_of_all(reference);
  const std::int64_t gas = usual_micro_batches(reference);
  const std::size_t saves = reference.save_updates.size();
  const std::string folder = folder_of_saves(reference);

  std::vector<std::string> words = {setup.framework};
  if (!setup.version.empty()) words[0] += ' ' + setup.version;
  report.facts.push_back({"Framework", words[0]});
  if (setup.framework != "PyTorch" && !setup.torch_version.empty()) {
    report.facts.push_back({"PyTorch", setup.torch_version});
  }
  report.facts.push_back({"Strategy", setup.strategies.empty()
                                          ? "none"
                                          : fmt::to_string(fmt::join(setup.strategies, ", "))});
  words.insert(words.end(), setup.strategies.begin(), setup.strategies.end());
  words.push_back(setup.precision);
  words.push_back(counted(reference.uninterrupted.ranks.size(), "rank"));
  if (!reference.cluster().empty()) words.back() += " on " + reference.cluster();
  report.facts.push_back({"Ranks", words.back()});
  if (gas > 1) words.push_back(fmt::format("gas {}", gas));
  std::erase(words, "");
  report.subject =
      fmt::format("{}; {}", fmt::join(words, ", "), counted(reference.updates(), "update"));
  if (!reference.works()) report.subject += " before it goes wrong";
  if (saves > 0) report.subject += ", " + counted(saves, "save");
  if (saves > 0 && !folder.empty()) {
    report.subject += " in " + shortened(folder, kLongestFolderShown);
  }
  report.opening = fmt::format("{:<11} {}\n", "Job", report.subject);
  report.json["job"] = {
      {"summary", report.subject},
      {"framework", setup.framework},
      {"version", setup.version},
      {"torch", setup.torch_version},
      {"strategies", setup.strategies},
      {"precision", setup.precision},
      {"ranks", reference.uninterrupted.ranks.size()},
      {"nodes", reference.uninterrupted.machines},
      {"storage", sim::job::kStorageKinds.at(static_cast<std::size_t>(reference.storage))},
      {"gas", gas},
      {"updates", reference.updates()},
      {"saves", saves},
      {"saves_in", folder},
      {"stand_ins", setup.stand_ins}};
  for (const std::string& text : setup.stand_ins) {
    report.gaps.push_back({"run", text, fmt::format("A GPU's own kernels: {}.", text)});
  }
}

}  // namespace derail::props::job
