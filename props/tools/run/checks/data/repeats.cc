#include "props/tools/run/checks/data/repeats.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/text/words.h"

namespace derail::props::job {
namespace {

/// Fewer may be alike by chance, or because rows are equal in the data.
constexpr std::size_t kLeastShared = 4;
constexpr std::size_t kLeastInOrder = 6;

using MaybeFound = std::optional<Difference>;

Difference finding_at(const Cause& cause, const sim::job::CodePlace& place, std::string text,
                      std::string advice) {
  text.insert(std::min(text.find('\n'), text.size()), "   " + place.line);
  return {.cause = &cause,
          .text = std::move(text),
          .site = sim::job::Site{place.function},
          .advice = std::move(advice)};
}

std::set<std::string> as_set(const Samples& samples) { return {samples.begin(), samples.end()}; }
bool has_no_repeat(const Samples& samples) { return as_set(samples).size() == samples.size(); }

/// How many different samples two sequences begin with, if one is the start of the other.
std::size_t alike_for(const Samples& one, const Samples& other) {
  const auto [own, theirs] = std::ranges::mismatch(one, other);
  return own == one.end() || theirs == other.end() ? as_set({one.begin(), own}).size() : 0;
}

/// Workers take turns, until one has no more.
Samples samples_of_worker(const LoaderPass& pass, std::size_t worker) {
  Samples samples;
  for (std::size_t i = worker; i < pass.batches.size(); i += pass.workers) {
    std::ranges::copy(pass.batches[i].rows, std::back_inserter(samples));
  }
  return samples;
}

MaybeFound find_copies_of_workers(const TrainedLoader& loader) {
  for (const LoaderPass* pass : loader.epochs[0].passes) {
    if (!pass->facts.is_stream || pass->workers < 2) continue;
    const Samples one = samples_of_worker(*pass, 0);
    const Samples other = samples_of_worker(*pass, 1);
    const bool are_reordered = pass->has_ended && one.size() >= kLeastShared &&
                               has_no_repeat(one) && as_set(one) == as_set(other);
    if (alike_for(one, other) < kLeastShared && !are_reordered) continue;
    return finding_at(
        kSamplesRepeated, pass->place,
        fmt::format("the loader's workers give the same samples of {}\nso one pass has {} more "
                    "than once",
                    shortened(pass->dataset_name),
                    counted(count_samples(loader, {{pass}}).more_often, "sample")),
        "");
  }
  return std::nullopt;
}

/// Each rank takes its share of another order. Sampling with replacement would also repeat within
/// a rank, padding leaves none out, and equal rows are the same in each epoch.
bool has_overlapping_shares(const TrainedLoader& loader, const Epoch& epoch) {
  std::set<std::set<std::string>> shares;
  for (const LoaderPass* pass : epoch.passes) {
    const bool may_overlap = pass->replaces || !(pass->splits || pass->facts.is_stream);
    if (may_overlap || !has_no_repeat(samples_in(*pass))) return false;
    shares.insert(as_set(samples_in(*pass)));
  }
  const SampleCounts counts = count_samples(loader, epoch);
  const std::size_t least = loader.first().facts.is_stream ? kLeastShared : 1;
  const std::size_t all = counts.never.value_or(0) + counts.once + counts.more_often;
  const std::size_t dropped = all - std::min(all, counts.given);
  return shares.size() == epoch.passes.size() && counts.more_often >= least &&
         counts.never.value_or(0) >= dropped + (counts.more_often + 1) / 2;
}

MaybeFound find_overlap_of_ranks(const TrainedLoader& loader) {
  std::vector<const Epoch*> whole;
  for (const Epoch& epoch : loader.epochs) {
    if (epoch.is_whole()) whole.push_back(&epoch);
  }
  const auto overlaps = [&](const Epoch* epoch) { return has_overlapping_shares(loader, *epoch); };
  if (whole.empty() || !std::ranges::all_of(whole, overlaps)) return std::nullopt;
  const SampleCounts counts = count_samples(loader, *whole[0]);
  return finding_at(kSamplesRepeated, loader.first().place,
                    fmt::format("the ranks' shares of {} overlap\n"
                                "in one epoch {} appear more than once, and {} never",
                                shortened(loader.first().dataset_name),
                                counted(counts.more_often, "sample"), counts.never.value_or(0)),
                    "The ranks must split the same shuffled order, so give the shuffle the same "
                    "seed on every rank.");
}

bool is_in_index_order(const Samples& indexes) {
  return std::ranges::is_sorted(indexes, {}, [](const std::string& index) {
    return std::pair(index.size(), std::string_view(index));
  });
}

MaybeFound find_one_order(const TrainedLoader& loader) {
  const LoaderPass& first = loader.first();
  const Samples order = samples_in(first);
  if (!first.facts.shuffles || loader.epochs.size() < 2 || first.batches.size() < 2 ||
      (!first.facts.is_stream && is_in_index_order(order))) {
    return std::nullopt;
  }
  std::size_t alike = 0;
  bool sets_epoch = false;
  for (const Epoch& epoch : loader.epochs) {
    const LoaderPass& pass = *epoch.passes[0];
    const std::size_t count = alike_for(order, samples_in(pass));
    // Other data may well come in the same order.
    const bool has_same_data =
        pass.dataset == first.dataset || pass.batches[0].rows == first.batches[0].rows;
    if (count == 0 || !has_same_data) return std::nullopt;
    alike += count >= kLeastInOrder ? 1 : 0;
    sets_epoch |= pass.facts.epoch != first.facts.epoch;
  }
  if (alike < 2) return std::nullopt;
  const bool lacks_epoch = first.facts.epoch >= 0 && !sets_epoch;
  return finding_at(
      kEpochsRepeat, first.place,
      fmt::format("the loader shuffles {}, but the order is the same in all {} epochs",
                  shortened(first.dataset_name), loader.epochs.size()),
      lacks_epoch ? fmt::format("Call set_epoch(epoch) on the {} before each epoch.",
                                first.facts.is_stream ? "dataset" : "sampler")
                  : "");
}

MaybeFound find_same_draws(const sim::job::LoaderLog& log) {
  std::map<std::tuple<std::uint64_t, int, std::string>, std::vector<const sim::job::FirstDraw*>>
      all;
  for (const auto& draw : log.first_draws) {
    all[{draw.dataset, draw.worker, draw.generator}].push_back(&draw);
  }
  for (const auto& [source, draws] : all) {
    const sim::job::FirstDraw& first = *draws[0];
    std::vector<const LoaderPass*> passes;
    for (const auto& [number, pass] : log.passes) {
      if (pass.is_trained_on && pass.dataset == first.dataset) passes.push_back(&pass);
    }
    const auto is_same = [&](const auto* draw) { return draw->state == first.state; };
    if (passes.size() < 2 || draws.size() < passes.size() || !std::ranges::all_of(draws, is_same)) {
      continue;
    }
    const char* advice =
        passes[0]->workers == 0 ? "Something gives the generator the same seed before each epoch. "
                                  "Seed it only once, or add the epoch to the seed."
        : first.generator.starts_with("its own")
            ? "Each worker gets a new copy of that generator in each epoch. Seed it in a "
              "worker_init_fn from torch.initial_seed(), or draw from torch's own."
            : "The workers get the same seed in each epoch. In a worker_init_fn, derive it from "
              "torch.initial_seed(), which is new in each.";
    return finding_at(
        kEpochsRepeat, first.place,
        fmt::format("{} or its collate_fn makes the same random draws in all {} epochs\n"
                    "it draws from {}, which starts each epoch in the same state",
                    shortened(passes[0]->dataset_name), passes.size(), shortened(first.generator)),
        advice);
  }
  return std::nullopt;
}

}  // namespace

std::vector<Difference> find_repeats(const std::vector<sim::job::RankLog>& ranks,
                                     const std::vector<TrainedLoader>& loaders) {
  std::vector<Difference> findings;
  const auto add = [&](MaybeFound found) {
    if (found && std::ranges::count(findings, found->cause, &Difference::cause) == 0) {
      findings.push_back(std::move(*found));
    }
  };
  for (const TrainedLoader& loader : loaders) {
    for (const auto find : {find_copies_of_workers, find_overlap_of_ranks, find_one_order}) {
      add(find(loader));
    }
  }
  for (const sim::job::RankLog& rank : ranks) add(find_same_draws(rank.loaders));
  return findings;
}

}  // namespace derail::props::job
