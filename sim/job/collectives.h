#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "sim/job/events.h"
#include "sim/job/exchange.h"
#include "sim/job/job_recorder.h"
#include "sim/job/key_store.h"

namespace derail::sim::job {

/// Serves a job's collectives and its stores, and notes the collective that it most likely uses
/// before it has waited for it.
class Collectives {
 public:
  explicit Collectives(JobRecorder& recorder) : recorder_(recorder) {}

  /// Whether `gate` waits for what another rank has not yet done.
  bool blocks(const Gate& gate) const;
  /// The ranks that the collective of `gate` waits for; none for a gate of another kind.
  std::vector<int> missing(const Gate& gate) const;
  /// That of the collective which `gate` waits for.
  const std::string& operation_awaited(const Gate& gate) const;

  /// Returns the reply, which is empty for a gate of another kind.
  std::string serve(const Gate& gate, const CodePlace& place);
  /// The same for a wait whose timeout has expired.
  std::string time_out(const Gate& gate);
  void tensor_edited(int rank, const TensorEdited& edit);
  /// Whether a collective has given it an error, as another rank has died.
  bool has_failed(int rank) const { return failed_.contains(rank); }
  /// Call it when the job has ended.
  void finish();

 private:
  struct Started {
    /// A line that tells of it.
    std::string text;
    Site site;
  };

  /// Whether it can no longer be completed.
  bool is_broken(Ticket ticket) const;
  std::string use_store(const Gate& gate, const UseStore& use, const CodePlace& place);
  void start(const Gate& gate, const StartCollective& request, const CodePlace& place);
  std::string collect(int rank, const WaitForCollective& request, const CodePlace& place);
  void blame(const Started& call);

  JobRecorder& recorder_;
  Exchange exchange_;
  /// By name.
  std::map<std::string, KeyStore> stores_;
  /// Latest first.
  std::map<Ticket, Started, std::greater<>> not_waited_for_;
  std::map<int, Started> last_waited_;
  std::set<int> failed_;
  /// The channels on which a collective has timed out. Gloo and NCCL close their connections.
  std::set<std::pair<std::string, std::vector<int>>> closed_;
};

}  // namespace derail::sim::job
