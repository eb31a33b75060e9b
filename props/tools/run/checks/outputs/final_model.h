#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "props/tools/run/checks/outputs/causes.h"
#include "props/tools/run/difference.h"
#include "props/tools/run/reference.h"

namespace derail::props::job {

/// Those that the job has written after its last update, and that hold tensors or an empty model.
std::vector<const sim::job::SavedFile*> final_files(const sim::job::JobLog& log);

struct FinalModelVerdict {
  std::vector<Difference> findings;
  /// The files that hold a model, as the user knows them.
  std::vector<std::string> files;
  /// How many trained parameters they have.
  std::size_t parameters = 0;
  /// Sentences on trained parameters that no file has, and that are no finding.
  std::vector<std::string> left_out;
};

/// `log` is that of an uninterrupted run with Observation::gathers, whose files have been read.
FinalModelVerdict judge_final_model(const sim::job::JobLog& log, const Reference& reference);

}  // namespace derail::props::job
