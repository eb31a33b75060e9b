#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "props/suites/checkpoint/watcher.h"
#include "props/suites/checkpoint/workload.h"

namespace derail::props::checkpoint {

/// What all the processes of a run share.
struct SharedState {
  Run& run;
  const Workload& workload;
  Watcher& watcher;
  /// What the first rank to finish each collective call got from it, by job and call.
  std::map<std::pair<int, int>, std::string> outcomes;
};

/// One process of a job, with its manager. It makes the calls, and checks what they return.
class RankDriver {
 public:
  /// Each job has a number of its own, which its ranks share.
  RankDriver(SharedState& shared, const Env& env, int job, int machine);
  /// Leaves the closing to the manager's destructor, unless a close op has come.
  ~RankDriver();

  /// Throws PeerError. Other errors go into the story, and the job goes on.
  void perform(const Op& op);
  /// The restore with which a job starts.
  void resume();
  /// Throws once rank 0 is dead.
  void wait_to_be_killed() { env_.peers.exchange("waiting for the crash", {}); }

 private:
  /// A save that has begun.
  struct PendingSave {
    SaveNumber save = 0;
    Step step = 0;
    Moment began = 0;
    std::size_t strikes = 0;
    bool may_be_refused = false;
  };

  /// Runs `call`, and returns false if it threw. `has_cause` says whether the state of the
  /// directory is a reason to fail.
  bool attempt(const std::string& name, const std::function<void()>& call,
               const std::function<bool()>& has_cause = {});
  void check_damage(const std::string& name, bool may_meet_foreign,
                    const std::function<void()>& call);
  bool may_fail(const PendingSave& save) const;
  void share_outcome(const std::string& name, const std::string& outcome);
  void note(const std::string& text);
  void acknowledge_pending();
  void save(const Op& op);
  void finish_pending(const Op& op);
  void restore(const Op& op, bool at_start);
  SaveNumber check_dataloader_state(const CheckpointInfo& info, const DataloaderState& dataloader);
  SaveNumber read_and_check(CheckpointReader& reader);
  void look_up(const Op& op);
  void read_dataloader_state();
  void pin(Step step);
  void unpin(Step step);
  void evaluate(const Op& op);

  SharedState& shared_;
  const Env& env_;
  int job_;
  int machine_;
  int rank_;
  bool closed_ = false;
  int collective_calls_ = 0;
  std::size_t strikes_when_together_ = 0;
  std::optional<CheckpointManager> manager_;
  std::multimap<Step, std::unique_ptr<Pin>> pins_;
  /// In the background.
  std::optional<PendingSave> pending_;
};

}  // namespace derail::props::checkpoint
