#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "sim/job/job.h"
#include "sim/job/linux/file_calls.h"
#include "sim/job/linux/settler.h"
#include "sim/job/ranks.h"

namespace derail::sim::job {

/// Starts the ranks of a job as real processes, holds their threads at gates, and lets them
/// through.
class Gates final : public Ranks {
 public:
  Gates(const Servers& servers, RunFiles& files, const Launch& launch, Clock clock);

  std::vector<const Gate*> waiting() const override;
  std::vector<RankNews> take_news() override;
  void reply(const Gate& gate, std::string bytes) override;
  void together(const std::function<void()>& replies) override;
  CallResult make_call(const Gate& gate, int error) override;
  bool stirs_within(std::chrono::microseconds limit) override;
  void send_sigterm() override;
  bool dies_of_sigterm(int rank) const override;
  void kill_rank(int rank) override;
  std::string stack_before_death(const Gate& gate) override;
  std::string stack_of(int rank) override;
  std::string output_of(int rank) const override;

 private:
  struct Rank {
    pid_t process = 0;
    std::string output_path;
    Descriptor stacks;
    RankNews news;
  };
  struct Held {
    Gate gate;
    Stop stop;
    /// As Tracer::Thread's.
    std::uint64_t order = 0;
  };

  void settle();
  void on_call(const Stop& stop);
  void on_hub_call(const Stop& stop, HubCall call);
  void on_request(const Stop& stop);
  void note_file_use(pid_t thread, const InspectedCall& call);
  void hold(const Stop& stop, Gate gate);
  /// Has a held thread make its call in the private copy. `on_return` may be null.
  void pass_call(const Stop& stop, std::optional<InspectedCall> access, Tracer::OnReturn on_return);
  /// The thread writes its stack as it goes on.
  void fail_call(const Gate& gate, int error);
  /// What the rank's threads have written since the last call.
  std::string take_stack(int rank);
  int machine_of(pid_t thread) const {
    return servers_.machine_of(tracer_.threads().at(thread).group);
  }
  FileView& view_of(pid_t thread) const { return files_.view(machine_of(thread)); }
  RankNews& news_of(pid_t thread) { return ranks_[tracer_.threads().at(thread).group].news; }

  const Servers& servers_;
  RunFiles& files_;
  const Launch& launch_;
  bool settles_later_ = false;
  Isolator isolator_;
  Clock clock_;
  std::vector<Rank> ranks_;
  std::map<pid_t, Held> held_;
  /// A stack, since a signal handler may make a request before its thread has fetched a reply.
  std::map<pid_t, std::vector<std::string>> replies_;
  /// How often a thread has come to a gate, left a note or ended.
  std::uint64_t events_ = 0;
  Tracer tracer_;
  Settler settler_{tracer_};
};

}  // namespace derail::sim::job
