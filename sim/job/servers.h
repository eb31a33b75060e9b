#pragma once

#include <sys/types.h>

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/os/subprocess.h"
#include "model/os/temporary_directory.h"
#include "model/text/json.h"
#include "sim/job/folders.h"
#include "sim/job/place.h"
#include "sim/job/start/environment.h"
#include "sim/job/start/program.h"

namespace derail::sim::job {

/// A process that has just been forked, and waits to be traced.
struct NewRank {
  pid_t process = 0;
  /// A byte on this lets it go on, and closing it first ends it.
  Descriptor connection;
};

/// The PYTHONHASHSEED of a rank: its own, if it has one. Otherwise it differs from its neighbours',
/// and from that in the job before.
std::string hash_seed(const Program& program, int rank, int job);

/// Python processes that have done the job's imports, and fork ranks on demand. They are isolated
/// as a job is. Processes that are forked from this one may use them too, at the same time.
class Servers {
 public:
  /// Returns once the imports are done. `hints` are words that some jobs add to the command. Should
  /// derail be killed, the scratch folders of `folders` are removed. Throws Error.
  Servers(JobStart start, const Words& hints, const Surroundings& surroundings,
          const JobFolders& folders);

  /// `order` is read by sim/job/python/rank.py. `job` counts from 1. Throws Error.
  NewRank fork_rank(int rank, int job, Json order) const;

  /// The same processes, for a job whose launcher starts only one rank. Its imports have been done
  /// with the variables of the larger job. Nothing if the job starts its ranks in another way.
  std::optional<Servers> for_one_rank() const;

  int ranks() const { return static_cast<int>(start_.ranks.size()); }
  int machines() const { return start_.machines; }
  int machine_of(int rank) const { return rank / (ranks() / machines()); }
  bool allows_network() const { return surroundings_.allows_network; }
  const CodeFolders& code_folders() const { return folders_; }
  CodePlace place_of(std::string_view stack) const { return places_.of(stack, folders_); }

 private:
  /// Of the interpreter that forks this rank.
  std::size_t index_of(int rank, int job) const;
  SubprocessOptions options_for(std::size_t index, const Words& hints,
                                const JobFolders& folders) const;
  void await_imports(Subprocess& process, int ranks, const JobFolders& folders);

  JobStart start_;
  Surroundings surroundings_;
  std::shared_ptr<TemporaryDirectory> own_;
  std::string injected_;
  CodeFolders folders_;
  mutable KnownPlaces places_;
  /// An interpreter has one hash seed for life, so there is one for each of these.
  Words hash_seeds_;
  /// What a rank changes in the variables that its server has given it.
  Json variables_ = Json::object();
  std::shared_ptr<std::deque<Subprocess>> processes_ = std::make_shared<std::deque<Subprocess>>();
};

}  // namespace derail::sim::job
