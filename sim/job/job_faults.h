#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "sim/job/collectives.h"
#include "sim/job/job_recorder.h"
#include "sim/job/ranks.h"
#include "sim/world.h"

namespace derail::sim::job {

/// Between SIGTERM and SIGKILL, as in torchrun. An update takes one virtual second.
inline constexpr std::chrono::seconds kGracePeriod{30};

/// Between the death of a rank and torchrun's SIGTERM for the others. It lasts several updates, so
/// that they get an error from a collective first.
inline constexpr std::chrono::seconds kMonitorInterval{5};

/// Lets the world's fault plan strike a job, and does what a fault and a launcher do to its ranks.
class JobFaults {
 public:
  JobFaults(World& world, Ranks& ranks, JobRecorder& recorder, const Collectives& collectives)
      : world_(world), ranks_(ranks), recorder_(recorder), collectives_(collectives) {}

  /// Opens `gate` by calling `open`, unless a fault kills its rank first. `open` gets the errno
  /// with which a file call is to fail, or 0, and returns the call's place.
  void open_gate(const Gate& gate, const std::function<std::string(int error)>& open);
  /// The job has just left `write` behind.
  void after_write(const FileWrite& write);
  /// Does what is due: sends SIGTERM to the survivors of a dead rank, and kills a job whose time
  /// after SIGTERM has run out. Returns whether it has sent a signal.
  bool keep_deadlines();
  /// When that is next due.
  std::optional<Duration> next_deadline() const;
  /// Whether SIGTERM has come while the thread waited at `gate`.
  bool interrupts(const Gate& gate) const {
    return gate.is_main && signalled_at_ && gate.arrived <= *signalled_at_;
  }

 private:
  enum class Victim : std::uint8_t { rank, machine, job };

  void send_sigterm();
  void kill_before(const Gate& gate, Victim victim);

  World& world_;
  Ranks& ranks_;
  JobRecorder& recorder_;
  const Collectives& collectives_;
  std::optional<Duration> died_at_, signalled_at_;
};

}  // namespace derail::sim::job
