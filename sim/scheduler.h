#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/choices.h"
#include "sim/director.h"
#include "sim/fault_plan.h"
#include "sim/fiber.h"
#include "sim/script/answer_plan.h"
#include "sim/script/hold_plan.h"
#include "sim/thread_pool.h"
#include "sim/trace.h"

namespace derail::sim {

/// Unwinds the tasks of a dead process. It is no Error, so the code under test lets it pass, and
/// it is a std::exception, as autograd demands of what leaves a hook. Code that swallows it gains
/// nothing: each further call at the seam throws it again.
class Killed : public std::exception {
 public:
  const char* what() const noexcept override { return "the simulated process was killed"; }
};

/// What a task inside Monitor::wait is waiting for.
inline constexpr std::string_view kNotification = "a notification";

using ProcessId = std::uint32_t;

enum class Exit : std::uint8_t {
  running,
  returned,
  failed,   ///< Its main task threw an Error.
  crashed,  ///< Something else was thrown, which is a bug in the code under test.
  killed,
};

struct ProcessStatus {
  std::string name;
  Exit exit = Exit::running;
  /// What was thrown, if it failed or crashed.
  std::string error;
};

/// Runs tasks on threads or fibers, one at a time, in virtual time. A task holds the baton from one
/// call at the seam to the next, so nothing in a simulation needs a lock.
///
/// "The caller" below is the task that holds the baton. Between runs, the thread that owns the
/// scheduler may call anything that does not wait; no fault strikes it.
class Scheduler {
 public:
  Scheduler(Choices& choices, Trace& trace, FaultPlan& faults);
  ~Scheduler();

  /// For tasks that keep nothing in thread-local storage, as autograd does. Before the first.
  void use_fibers();
  /// `on_exit` runs once, when the process ends or dies.
  ProcessId start_process(std::string name, std::function<void()> main,
                          std::function<void(Exit)> on_exit = {});
  /// A further task in the caller's process.
  TaskId start_task(std::string name, std::function<void()> body);
  /// Runs until every task has ended. If they never would, kills them and returns a report with
  /// each one's last call.
  std::optional<std::string> run();

  /// Begins a call at the seam: lets other tasks run, then applies the fault plan. Throws Killed
  /// if the caller is dead by then. Otherwise returns the one of `call.effects` that the call must
  /// suffer, if any, which is already in the trace.
  std::optional<Effect> enter(const Call& call);
  /// The same in the middle of a call, where it takes no time and can only stall or die.
  void pause_in_call(std::string_view name, std::string_view path);
  /// From now on pause_in_call does nothing.
  void keep_calls_whole() { calls_are_whole_ = true; }
  /// Adds an event in the caller's lane. Does nothing for a dead caller.
  void record(EventKind kind, std::string text, std::uint64_t link = 0);

  /// The script's answer for the caller's latest call, or else `drawn`.
  std::int64_t answer(Question question, std::int64_t drawn);
  /// The same for a question to which the strategy says yes about once in `times`.
  bool happens(Question question, std::uint64_t times) {
    return answer(question, choices_.one_in(times) ? 1 : 0) != 0;
  }

  /// Lets other tasks run before the caller takes a lock. Never throws.
  void yield() noexcept;
  /// Stops the caller until wake(), or until its process dies. `waiting_for` must last that long.
  void suspend(std::string_view waiting_for) noexcept;
  void wake(TaskId task) noexcept;
  void join(TaskId task) noexcept;
  void sleep(Duration duration);
  Duration now() const { return now_; }
  /// Runs `action`, which must not wait, once `delay` has passed, which may be in a later run.
  void after(Duration delay, std::function<void()> action);
  /// As after(), for a request of the caller's that has its effect on `path` late.
  void land_after(Duration delay, std::string_view path, std::function<void()> action);

  void kill(ProcessId process) noexcept;
  void kill_all() noexcept;
  /// Kills every process, then calls the handler.
  void lose_power();
  void on_power_loss(std::function<void()> handler) { on_power_loss_ = std::move(handler); }
  /// Called after each event, on the thread that made it. It must not wait.
  void on_event(std::function<void()> observer) { on_event_ = std::move(observer); }
  /// Called when no task can run and none is held, just before time jumps ahead. It must not wait.
  void on_idle(std::function<void()> observer) { on_idle_ = std::move(observer); }

  bool in_task() const { return current_ != nullptr; }
  /// True between runs.
  bool caller_alive() const;
  void throw_if_killed() const;
  /// These two need in_task().
  TaskId current_task() const;
  ProcessId current_process() const;
  /// Empty between runs.
  Caller caller() const;
  /// Names what the caller is doing, for Fault::during, until it is named again.
  void set_activity(std::string activity);

  /// A line for each live task, with its last call.
  std::string last_calls() const;
  const ProcessStatus& status(ProcessId process) const;
  Choices& choices() { return choices_; }
  /// Before the first run.
  void follow(const Script& script);
  /// If the strategy has a Director, that makes the choices from now on. A late request then lands
  /// when it says so, or else once no task can run.
  void direct_from_here() { director_ = choices_.director(); }
  bool is_directed() const { return director_ != nullptr; }
  /// Tells the director. All that one task can learn of another's doings must pass through here.
  void touch(Shared kind, std::uint64_t id, Access access) {
    if (director_ != nullptr) note_touch(kind, id, access);
  }
  HoldPlan& holds() { return holds_; }
  AnswerPlan& answers() { return answers_; }
  /// Of a call to storage; other calls take a tenth. 0 lets time pass only while all tasks wait.
  void set_call_time(Duration time) { call_time_ = time; }
  /// Calls at the seam so far.
  std::uint64_t calls() const { return calls_; }
  /// Past this many calls in one run(), the tasks count as stuck in a loop.
  void set_call_limit(std::uint64_t limit) { call_limit_ = limit; }

 private:
  static constexpr Duration kUsualCallTime = std::chrono::microseconds(100);

  struct SimTask;
  struct Process;

  TaskId add_task(ProcessId process, std::string name, std::function<void()> body);
  void run_task(SimTask& task) noexcept;
  void finish_process(ProcessId process, Exit exit, std::string error) noexcept;
  void make_runnable(SimTask& task) noexcept;
  void make_unrunnable(SimTask& task) noexcept;
  void swap_runnable(std::size_t a, std::size_t b) noexcept;
  void run_due_timers();
  std::optional<Effect> take_turn(const Call& call);
  SimTask* choose_next() noexcept;
  SimTask* choose_directed(const SimTask* previous) noexcept;
  std::optional<Effect> choose_fault(const Call& call);
  void note_touch(Shared kind, std::uint64_t id, Access access);
  void land_request(std::uint32_t id);
  void pass_baton() noexcept;
  void await_turn(const Call& point) noexcept;
  void land(const Point& request, const std::function<void()>& action);
  void block(std::string_view waiting_for) noexcept;
  Duration choose_delay();
  void stall(Duration duration);
  void give_up(std::string_view reason) noexcept;

  Choices& choices_;
  Trace& trace_;
  FaultPlan& faults_;
  HoldPlan holds_;
  AnswerPlan answers_;
  std::vector<std::unique_ptr<SimTask>> tasks_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::vector<TaskId> runnable_;
  /// Tasks of dead processes that can go on unwinding. They run first, and take no choice.
  std::vector<TaskId> unwinding_;
  std::multimap<Duration, std::function<void()>> timers_;
  Director* director_ = nullptr;
  /// Those that wait for the director, numbered as they were sent.
  std::map<std::uint32_t, std::function<void()>> late_requests_;
  std::uint32_t requests_sent_ = 0;
  SimTask* current_ = nullptr;
  std::size_t unfinished_ = 0;
  Baton all_finished_;
  /// Set if tasks are fibers.
  std::optional<Fiber> owner_;
  std::optional<std::string> stuck_;
  std::function<void()> on_power_loss_;
  std::function<void()> on_event_;
  std::function<void()> on_idle_;
  Duration now_{};
  Duration call_time_ = kUsualCallTime;
  bool calls_are_whole_ = false;
  std::uint64_t calls_ = 0;
  std::uint64_t calls_before_run_ = 0;
  std::uint64_t call_limit_ = 2'000'000;
};

}  // namespace derail::sim
