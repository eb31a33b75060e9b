#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/job/job.h"
#include "sim/job/linux/gates.h"
#include "sim/job/writings.h"

namespace derail::sim::job {

/// Keeps the JobLog of a running job, and its events in the world's trace. It decides nothing.
class Chronicle {
 public:
  Chronicle(World& world, const Servers& servers, const JobDirectory& directory,
            const Launch& launch);

  JobLog& log() { return log_; }
  /// By rank: the update that it has begun or last made. It is far ahead for one that has ended.
  const std::vector<std::int64_t>& updates_begun() const { return begun_; }
  /// "rank 0", or "rank 0 thread 1".
  std::string lane_of(const Gate& gate);
  std::string job_name() const;
  /// For Fault::during.
  std::string activity(std::int64_t updates) const;
  std::string place(std::string_view stack) const;
  /// A thread whose own stack has none of the user's lines is placed where it was started.
  std::string place(const Gate& gate, const std::string& stack) const;
  void thread_started(const Gate& gate) { origins_[gate.thread] = gate.request.text("stack"); }
  void record(std::string lane, EventKind kind, const std::string& text, const std::string& place,
              std::uint64_t link = 0);

  void begin_update(int rank) { begun_[rank] = log_.ranks[rank].updates() + 1; }
  void add_step(int rank, const Request& note);
  void rank_finished(int rank);
  void add_point(const Gate& gate, const Call& call, const std::string& place);
  void before_file_call(const FileCall& call);
  /// `error` is set if the call was made to fail.
  void add_file_call(const Gate& gate, std::int64_t result, const std::string& place,
                     const std::string& error);

  /// Call it whenever all threads have stopped. Returns the Writing that has just ended, if one
  /// has.
  std::optional<Writing> settled(const std::vector<const Gate*>& waiting, pid_t last_let_through);

 private:
  void note_read(const std::string& path);

  World& world_;
  const CodeFolders& folders_;
  const JobDirectory& directory_;
  const Launch& launch_;
  Duration started_;
  JobLog log_;
  std::vector<std::int64_t> begun_;
  std::optional<std::int64_t> inherited_;
  std::map<pid_t, std::string> lanes_;
  std::map<pid_t, std::string> origins_;
  std::vector<int> named_threads_;
  std::map<std::string, std::int64_t> calls_made_;
  WritingTracker writings_;
  /// For each background thread that is at work: the rank's updates when that work was handed over.
  std::map<pid_t, std::int64_t> busy_since_;
  /// Those that have a part in the open Writing.
  std::set<pid_t> background_writers_;
};

}  // namespace derail::sim::job
