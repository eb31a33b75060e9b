#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "sim/job/job.h"
#include "sim/job/linux/file_calls.h"
#include "sim/job/linux/threads.h"

namespace derail::sim::job {

/// What a rank's Python asks for. `call` is one of:
///   thread                        a rank or a thread starts
///   post, wait                    of a collective
///   store, sleep
///   connect                       no request: a call that the network guard refuses
///   update                        an optimizer is about to step
///   step, fails, refused, edited  notes, which are no gates
///   backward, apply, draw         notes for a GradientLog
struct Request {
  std::string call;
  Json fields;
  std::string payload;

  std::string text(const char* key) const { return fields.value(key, ""); }
  std::int64_t number(const char* key) const { return fields.value(key, std::int64_t{0}); }
};

/// A thread that waits for its turn.
struct Gate {
  pid_t thread = 0;
  int rank = 0;
  bool is_main = false;
  /// One of the two.
  std::optional<FileCall> file;
  Request request;
  Duration arrived{};
  Stop stop;
};

/// Starts the ranks of a job, holds their threads at gates, and lets them through.
class Gates {
 public:
  struct Listener {
    std::function<void(const Gate&)> on_arrival;
    std::function<void(int rank, const Request&)> on_note;
    /// `status` is as a shell gives it.
    std::function<void(int rank, int status)> on_exit;
    std::function<Duration()> now;
    /// Of each call that names a file. It comes at once, and so in any order.
    std::function<void(const InspectedCall&)> on_file_named;
  };

  /// Throws Error.
  Gates(const Servers& servers, RunFiles& files, const Launch& launch, Listener listener);

  Threads& threads() { return threads_; }
  /// By rank, and then in the order in which their threads were made.
  std::vector<const Gate*> waiting() const;
  /// Tells the listener what has come since the last call, in an order that timing has no part in.
  void deliver();
  bool has_news() const;

  /// These three end the gate. With a file call, the thread writes its stack as it goes on.
  void reply(const Gate& gate, std::string bytes = {});
  /// `when_prepared` comes once the private copies that the call needs are there.
  void make_call(const Gate& gate, const std::function<void()>& when_prepared,
                 std::function<void(std::int64_t result)> on_return);
  void fail_call(const Gate& gate, int error);
  /// Has a thread that is asleep write its stack.
  static void ask_for_stack(pid_t thread);
  /// Has the thread of a file call write its stack without making the call. It cannot go on after.
  std::string stack_before_death(const Gate& gate);
  /// What the rank's threads have written since the last call.
  std::string take_stack(int rank);

  pid_t process_of(int rank) const { return ranks_[rank].process; }
  void kill_rank(int rank);
  /// The last lines that it printed.
  std::string output_of(int rank) const;

 private:
  struct Rank {
    pid_t process = 0;
    std::string output_path;
    Descriptor stacks;
    std::vector<Request> notes;
    std::optional<int> exit_status;
  };

  void on_call(const Stop& stop);
  void on_hub_call(const Stop& stop, HubCall call);
  void on_request(const Stop& stop);
  void hold(Gate gate);
  std::vector<pid_t> thread_ids() const;

  RunFiles& files_;
  Isolator isolator_;
  Listener listener_;
  std::vector<Rank> ranks_;
  std::map<pid_t, Gate> gates_;
  std::vector<pid_t> arrivals_;
  /// A stack, since a signal handler may make a request before its thread has fetched a reply.
  std::map<pid_t, std::vector<std::string>> replies_;
  Threads threads_;
};

}  // namespace derail::sim::job
