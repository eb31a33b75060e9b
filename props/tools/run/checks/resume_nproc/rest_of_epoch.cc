#include "props/tools/run/checks/resume_nproc/rest_of_epoch.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "model/text/words.h"

namespace derail::props::job {
namespace {

using SampleNames = std::vector<std::string>;
using Naming = SampleNames GlobalBatch::*;
using Batches = std::span<const GlobalBatch>;

constexpr std::string_view kPositionAdvice =
    "Save the position as the total number of samples seen, and not in batches or steps. Shuffle "
    "in the same order for any number of ranks, skip that many samples, and only then split the "
    "rest among the ranks.";

std::int64_t pass_of(const GlobalBatch& batch) { return batch.loader ? batch.loader->pass : 0; }

std::set<std::string> samples_in(Batches batches, Naming naming) {
  std::set<std::string> all;
  for (const GlobalBatch& batch : batches)
    all.insert((batch.*naming).begin(), (batch.*naming).end());
  all.erase("");
  return all;
}

std::size_t count_among(const SampleNames& samples, const std::set<std::string>& among) {
  return std::ranges::count_if(samples, [&](const auto& each) { return among.contains(each); });
}

/// The first update of the epoch that has `update`, and the first after it; all from 0. Without a
/// loader, an epoch begins where most of a batch has come before.
std::pair<std::size_t, std::size_t> epoch_around(Batches batches, std::size_t update) {
  std::size_t start = 0;
  std::set<std::string> seen;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const SampleNames& rows = batches[i].rows;
    const bool begins = batches[i].loader ? pass_of(batches[i]) != pass_of(batches[start])
                                          : 2 * count_among(rows, seen) > rows.size();
    if (begins && i > update) return {start, i};
    if (begins) {
      start = i;
      seen.clear();
    }
    seen.insert(rows.begin(), rows.end());
  }
  return {start, batches.size()};
}

/// For a job without a loader: whether no sample comes twice before the epoch's last batch.
bool has_distinct_samples(Batches epoch) {
  epoch = epoch.first(epoch.size() - 1);
  std::size_t count = 0;
  for (const GlobalBatch& batch : epoch) count += batch.rows.size();
  return !epoch.empty() && samples_in(epoch, &GlobalBatch::rows).size() == count;
}

/// What tells samples apart in both jobs: their bytes, or else their indexes. Null if neither does.
Naming naming_for(Batches uninterrupted, const GlobalBatch& next, const GlobalBatch& first) {
  const std::size_t known = count_among(first.rows, samples_in(uninterrupted, &GlobalBatch::rows));
  if (known == first.rows.size()) return &GlobalBatch::rows;
  if (!first.loader || !next.loader) return nullptr;
  const bool has_indexes = first.loader->facts.selection == next.loader->facts.selection &&
                           std::ranges::count(first.indexes, "") < std::ssize(first.indexes);
  return has_indexes ? &GlobalBatch::indexes : known > 0 ? &GlobalBatch::rows : nullptr;
}

/// Counts off the samples that are left in an epoch.
class RestOfEpoch {
 public:
  /// The first `done` updates of `epoch` have been made.
  RestOfEpoch(Batches epoch, std::size_t done, Naming naming)
      : naming_(naming), in_epoch_(samples_in(epoch, naming)) {
    std::set<std::string> before_last = samples_in(epoch.first(epoch.size() - 1), naming);
    for (const GlobalBatch& batch : epoch.subspan(done)) {
      for (const std::string& sample : batch.*naming) {
        // Padding cannot be told from a row that the data have twice, so it may come, but need not.
        const bool may_pad = &batch == &epoch.back() && !before_last.insert(sample).second;
        ++owed_[sample];
        if (!may_pad) ++left_;
      }
    }
    owed_.erase("");
  }

  std::int64_t left() const { return left_; }
  std::int64_t given() const { return given_; }
  bool is_owed(const std::string& sample) const {
    return owed_.contains(sample) && owed_.at(sample) > 0;
  }

  /// Returns how many of its samples the epoch has had already.
  std::int64_t take(const GlobalBatch& batch) {
    std::int64_t again = 0;
    for (const std::string& sample : batch.*naming_) {
      if (is_owed(sample)) {
        --owed_[sample];
        ++given_;
      } else if (in_epoch_.contains(sample)) {
        ++again;
        continue;
      }
      // One that is not recognised may be any of those that are left.
      --left_;
    }
    return again;
  }

 private:
  Naming naming_;
  std::set<std::string> in_epoch_;
  std::map<std::string, std::int64_t> owed_;
  std::int64_t left_ = 0, given_ = 0;
};

/// How many of the updates in `rest` come before those that have the samples of `first`. 0 unless
/// it keeps their order.
std::size_t updates_skipped(Batches rest, const GlobalBatch& first, Naming naming) {
  const SampleNames& samples = first.*naming;
  const std::set<std::string> own(samples.begin(), samples.end());
  const auto shares = [&](const GlobalBatch& batch) { return count_among(batch.*naming, own) > 0; };
  const auto skipped = static_cast<std::size_t>(std::ranges::find_if(rest, shares) - rest.begin());
  const std::size_t spans = samples.size() / std::max<std::size_t>(rest[0].rows.size(), 1) + 2;
  const Batches stretch = rest.subspan(skipped, std::min(spans, rest.size() - skipped));
  return count_among(samples, samples_in(stretch, naming)) == samples.size() ? skipped : 0;
}

Difference position_finding(std::string text) {
  return {.cause = &kDataDiffers, .text = std::move(text), .advice = std::string(kPositionAdvice)};
}

}  // namespace

std::vector<GlobalBatch> global_batches(const sim::job::JobLog& job) {
  std::vector<GlobalBatch> batches;
  std::set<std::pair<std::int64_t, std::string>> taken;
  for (const sim::job::RankLog& rank : job.ranks) {
    batches.resize(std::max<std::size_t>(batches.size(), rank.updates()));
    for (const sim::job::OptimizerStep& step : rank.steps) {
      if (!taken.emplace(step.update, step.batches).second) continue;
      GlobalBatch& batch = batches[step.update - 1];
      batch.rows.insert(batch.rows.end(), step.samples.begin(), step.samples.end());
      batch.indexes.insert(batch.indexes.end(), step.sample_indexes.begin(),
                           step.sample_indexes.end());
      batch.indexes.resize(batch.rows.size());
      if (batch.loader || !step.loader) continue;
      batch.loader = step.loader;
      const auto pass = rank.loaders.passes.find(step.loader->pass);
      if (pass == rank.loaders.passes.end()) continue;
      batch.is_in_whole_pass = pass->second.has_ended;
      batch.replaces = pass->second.replaces;
    }
  }
  return batches;
}

EpochComparison compare_rest_of_epoch(const std::vector<GlobalBatch>& uninterrupted,
                                      std::int64_t saved, const std::vector<GlobalBatch>& restart) {
  const GlobalBatch& next = uninterrupted[saved];
  const GlobalBatch& first = restart[0];
  const auto [start, end] = epoch_around(uninterrupted, saved);
  const Batches epoch = Batches(uninterrupted).subspan(start, end - start);
  if (next.replaces || (!next.loader && !has_distinct_samples(epoch))) {
    return {.obstacle = "the job draws its samples with replacement, or has no epochs"};
  }
  const Naming naming = first.rows.empty() ? nullptr : naming_for(uninterrupted, next, first);
  if (naming == nullptr) {
    return {.obstacle = "the restart's samples cannot be matched with the uninterrupted run's"};
  }

  RestOfEpoch rest(epoch, saved - start, naming);
  const std::string were_left =
      fmt::format("the epoch had {} left", counted(rest.left(), "sample"));
  std::int64_t largest = 0;
  for (std::size_t update = 0; update < restart.size(); ++update) {
    const GlobalBatch& batch = restart[update];
    largest = std::max(largest, std::ssize(batch.rows));
    const bool is_cut_by_loop = !next.is_in_whole_pass && pass_of(batch) != pass_of(first);
    if (rest.left() < std::ssize(batch.rows) || is_cut_by_loop) {
      return {.samples = rest.given()};
    }
    if (const std::int64_t again = rest.take(batch); again > 0) {
      return {position_finding(fmt::format(
          "{}, but the restart's update {} has {} that the epoch has had already, with {} yet to "
          "come",
          were_left, update + 1, again, rest.left()))};
    }
  }
  if (rest.left() == 0) return {.samples = rest.given()};

  const std::size_t skipped = updates_skipped(epoch.subspan(saved - start), first, naming);
  const auto is_owed = [&](const std::string& sample) { return rest.is_owed(sample); };
  if (skipped > 0 && std::ranges::all_of(next.*naming, is_owed)) {
    return {position_finding(fmt::format("{}, and the restart skips those of the next {}",
                                         were_left, counted(skipped, "update")))};
  }
  // A job that counts its steps may well end in mid-epoch.
  const bool counts_steps = std::ssize(restart) == std::ssize(uninterrupted) - saved;
  if (rest.left() < largest || counts_steps) return {.samples = rest.given()};
  return {position_finding(
      fmt::format("{}, and the restart ends without {} of them", were_left, rest.left()))};
}

}  // namespace derail::props::job
