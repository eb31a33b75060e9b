#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "sim/job/log.h"

namespace derail::props::job {

/// What a few first runs have shown of a job. Every other run is planned and judged by it.
struct Reference {
  /// In the plainest order. If it did not finish, that is a finding, and nothing else is known.
  sim::job::JobLog unbroken;
  /// Whether its ranks and threads had more than one order.
  bool has_choices = false;
  /// Why other runs cannot be compared with it, if they cannot.
  std::string incomparable;
  /// Why restarts cannot be tested, if they cannot.
  std::string cannot_resume;

  /// The name_pattern of the largest file that a restart reads. A Writing with such a file is a
  /// save.
  std::string save_pattern;
  /// The updates after which the unbroken run saves.
  std::vector<std::int64_t> saves;
  /// Of the job that resumed from the first of those.
  std::vector<sim::job::FaultPoint> recovery_points;
  /// Of a job whose renames from elsewhere all become copies. Empty if it makes none.
  std::vector<sim::job::FaultPoint> copying_points;

  bool works() const { return unbroken.end == sim::job::JobEnd::finished; }
  std::int64_t updates() const;
  /// Whether the later half of its steps leave the weights as they are, as NaNs stay. The weights
  /// then do not say where a restart resumes.
  bool stands_still() const;
  /// What `writing` saves, as "checkpoint-6"; empty if it is no save.
  std::string name_save(const sim::job::Writing& writing) const;
};

/// Kills the job as soon as it has left behind what it wrote after this many of its own updates.
sim::Fault stop_after_save(int job, std::int64_t updates);
/// Has each rename from elsewhere fail, in the save after this many updates; or in all, with -1.
sim::Fault other_file_system(std::int64_t updates);

}  // namespace derail::props::job
