#pragma once

// Which of a file's tensors stands for which parameter.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "props/tools/run/checks/whole_parameters.h"

namespace derail::props::job {

struct TensorMatch {
  const sim::job::SavedFile* file = nullptr;
  const sim::job::SavedTensor* tensor = nullptr;
  /// Whether its key or its values leave no doubt. Otherwise only its size fits.
  bool is_certain = false;
  /// What the parameter's name has before the part that the key shares with it: "backbone.".
  std::string dropped_prefix;
};

/// The files of one model: one, or its shards.
struct SavedModel {
  std::vector<const sim::job::SavedFile*> files;
  std::map<const WholeParameter*, std::vector<TensorMatch>> matches;
  /// The elements of its tensors that are no parameter, buffer, optimizer state or random state.
  std::int64_t unclaimed = 0;

  /// Whether it is a model beyond doubt, and not predictions of a parameter's size.
  bool is_certain() const;
};

/// Files whose paths differ only in numbers are the shards of one. `buffers` is as a GradientLog's.
std::vector<SavedModel> match_files(const std::vector<const sim::job::SavedFile*>& files,
                                    const std::vector<WholeParameter>& parameters,
                                    const std::set<std::string>& buffers);

/// Split at the dots, and without what wrappers and adapters add.
std::vector<std::string> words_of_name(const std::string& name);
/// The words as a name, with a dot after each.
std::string as_prefix(const std::vector<std::string>& words);

}  // namespace derail::props::job
