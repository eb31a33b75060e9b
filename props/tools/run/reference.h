#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "props/tools/run/saves.h"
#include "sim/job/log.h"
#include "sim/job/storage_kind.h"

namespace derail::props::job {

/// Why a check makes no run.
struct Obstacle {
  /// The job has nothing for it to check. Otherwise it should have run, and there is no pass.
  bool is_not_applicable = false;
  /// Empty if there is no obstacle.
  std::string reason;

  explicit operator bool() const { return !reason.empty(); }
};

/// What a few first runs have shown of a job. Every other run is planned and judged by it.
struct Reference {
  /// In the plainest order. If it did not finish, that is a finding, and nothing else is known.
  sim::job::JobLog uninterrupted;
  sim::job::StorageKind storage = sim::job::StorageKind::shared;
  /// If it fails on its machines, and works otherwise: "with shared storage" or "on one machine".
  std::string plainer_cluster;
  /// Whether its ranks and threads had more than one order.
  bool has_choices = false;
  /// Whether its command could also start it on one rank.
  bool can_run_on_one_rank = false;
  /// JobLog::saved of a second uninterrupted run.
  std::vector<sim::job::SavedFile> files_of_other_run;
  /// Why other runs cannot be compared with it, if they cannot.
  std::string incomparable;
  /// How one of the first uninterrupted runs failed, if the others did not.
  std::string unrepeated_failure;
  Obstacle no_restarts;

  Saves saves;
  /// The updates after which the uninterrupted run saves.
  std::vector<std::int64_t> save_updates;
  /// Whether it removes saves after its last update, and not as it does in mid-run.
  bool clears_saves_away = false;
  /// The digests of the weights with which a restart begins if it loads nothing.
  std::set<std::string> fresh_weights;
  /// Those that a restart makes before it loads its checkpoint over them.
  std::int64_t updates_thrown_away = 0;
  /// Of the job that resumed from the first save.
  std::vector<sim::job::FaultPoint> recovery_points;
  /// Of a job whose renames from elsewhere all become copies. Empty if it makes none.
  std::vector<sim::job::FaultPoint> copying_points;

  /// An absolute path as the user knows it.
  std::function<std::string(const std::string&)> shown = std::identity();
  /// The same, but from the working folder even if it lies in the one of {} or --dir.
  std::function<std::string(const std::string&)> shown_whole = std::identity();

  bool works() const { return uninterrupted.end == sim::job::JobEnd::finished; }
  /// "2 machines with NFS". Empty for one machine.
  std::string cluster() const;
  /// Those of first_training_rank().
  std::int64_t updates() const;
  /// The first rank that makes an update, or 0.
  std::size_t first_training_rank() const;
  /// Whether ranks that train make different numbers of updates, as under DDP's join.
  bool is_uneven() const;
  /// Whether the later half of its steps leave the weights as they are. The weights then do not say
  /// where a restart resumes.
  bool stands_still() const;
  /// Null if its weights stay finite.
  const sim::job::OptimizerStep* first_step_not_finite() const;
};

/// Kills the job as soon as it has left behind what it wrote after this many of its own updates.
sim::Fault stop_after_save(int job, std::int64_t updates);
/// Has each rename from elsewhere fail, in the save after this many updates; or in all, with -1.
sim::Fault other_file_system(std::int64_t updates);

}  // namespace derail::props::job
