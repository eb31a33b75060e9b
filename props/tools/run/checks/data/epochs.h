#pragma once

// The passes that a job has trained on, by loader and epoch.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "sim/job/log.h"

namespace derail::props::job {

using sim::job::LoaderPass;
using Samples = std::vector<std::string>;

/// One pass of each rank.
struct Epoch {
  std::vector<const LoaderPass*> passes;

  /// Whether each has come to its end.
  bool is_whole() const;
};

/// A dataset, as all ranks go through it.
struct TrainedLoader {
  std::vector<Epoch> epochs;

  const LoaderPass& first() const { return *epochs[0].passes[0]; }
};

/// It points into `ranks`. Of ranks that split a model, and so have the same samples, one counts.
std::vector<TrainedLoader> trained_loaders(const std::vector<sim::job::RankLog>& ranks);

/// Without a sampler that splits them, ranks may each have a dataset of their own.
bool share_dataset(const Epoch& epoch);

/// Indexes if it has any, since rows may be equal in the data, or augmented. Otherwise the rows.
Samples samples_in(const LoaderPass& pass);

struct SampleCounts {
  /// Nothing for a stream whose other epochs do not show what it has.
  std::optional<std::size_t> never;
  std::size_t once = 0;
  std::size_t more_often = 0;
  /// With the repeats.
  std::size_t given = 0;
};

SampleCounts count_samples(const TrainedLoader& loader, const Epoch& epoch);

/// The report's `data`, as docs/run-data.md has it.
Json epochs_as_json(const std::vector<TrainedLoader>& loaders);
std::vector<std::string> epoch_table(const Json& loaders);

}  // namespace derail::props::job
