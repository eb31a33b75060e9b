#include "sim/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <utility>

#include "model/env/error.h"
#include "sim/scheduler_task.h"

namespace derail::sim {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostTasksListed = 16;

std::string describe_point(std::string_view call, std::string_view path) {
  if (call == kLock) return "it takes a lock";
  if (call == kWake) return path.empty() ? "it starts" : fmt::format("it wakes from {}", path);
  return path.empty() ? std::string(call) : fmt::format("{} {}", call, path);
}

}  // namespace

struct Scheduler::Process {
  ProcessStatus status;
  /// The main task first.
  std::vector<TaskId> tasks;
  std::function<void(Exit)> on_exit;
};

Scheduler::Scheduler(Choices& choices, Trace& trace, FaultPlan& faults)
    : choices_(choices), trace_(trace), faults_(faults) {}

Scheduler::~Scheduler() {
  // Tasks that were started and never run still hold threads.
  for (const auto& process : processes_) process->on_exit = nullptr;
  kill_all();
  run();
}

void Scheduler::use_fibers() {
  assert(tasks_.empty());
  // A sanitizer does not follow a switch of stacks.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  owner_.emplace();
#endif
}

ProcessId Scheduler::start_process(std::string name, std::function<void()> main,
                                   std::function<void(Exit)> on_exit) {
  const auto id = static_cast<ProcessId>(processes_.size());
  processes_.push_back(std::make_unique<Process>(Process{{name}, {}, std::move(on_exit)}));
  add_task(id, std::move(name), std::move(main));
  return id;
}

TaskId Scheduler::start_task(std::string name, std::function<void()> body) {
  throw_if_killed();
  return add_task(current_process(), std::move(name), std::move(body));
}

TaskId Scheduler::add_task(ProcessId process, std::string name, std::function<void()> body) {
  auto task = std::make_unique<SimTask>(
      SimTask{static_cast<TaskId>(tasks_.size()), process, std::move(name), std::move(body)});
  const auto run_then_choose = [this, self = task.get()] {
    run_task(*self);
    current_ = choose_next();
    return current_ != nullptr;
  };
  if (owner_) {
    task->fiber = &Fiber::reserve([this, run_then_choose]() -> Fiber& {
      return run_then_choose() ? *current_->fiber : *owner_;
    });
  } else {
    task->baton = &reserve_thread([this, run_then_choose]() -> Baton& {
      return run_then_choose() ? *current_->baton : all_finished_;
    });
  }
  SimTask& added = *tasks_.emplace_back(std::move(task));
  processes_[process]->tasks.push_back(added.id);
  ++unfinished_;
  touch(Shared::counters, 0, Access::write);
  make_runnable(added);
  return added.id;
}

void Scheduler::run_task(SimTask& task) noexcept {
  const bool is_main = processes_[task.process]->tasks.front() == task.id;
  try {
    await_turn({CallGroup::task, kWake});
    if (!task.dead) task.body();
    set_activity({});
    if (is_main) finish_process(task.process, Exit::returned, {});
  } catch (const Error& error) {
    // Out of any other task it would end a real process with std::terminate.
    finish_process(task.process, is_main ? Exit::failed : Exit::crashed, error.what());
  } catch (const std::exception& error) {
    finish_process(task.process, Exit::crashed, error.what());
  } catch (...) {
    finish_process(task.process, Exit::crashed, "something that is no std::exception");
  }
  task.body = nullptr;
  make_unrunnable(task);
  task.finished = true;
  touch(Shared::task, task.id, Access::write);
  --unfinished_;
  for (const TaskId joiner : task.joiners) wake(joiner);
}

void Scheduler::finish_process(ProcessId id, Exit exit, std::string error) noexcept {
  Process& process = *processes_[id];
  if (process.status.exit != Exit::running) return;
  if (exit == Exit::failed) record(EventKind::log, "ends with: " + error);
  process.status.exit = exit;
  process.status.error = std::move(error);
  for (const TaskId task_id : process.tasks) {
    SimTask& task = *tasks_[task_id];
    if (task.finished) continue;
    make_unrunnable(task);
    task.dead = true;
    make_runnable(task);
  }
  if (process.on_exit) process.on_exit(exit);
}

std::optional<std::string> Scheduler::run() {
  assert(current_ == nullptr);
  calls_before_run_ = calls_;
  current_ = choose_next();
  if (current_ != nullptr && owner_) {
    owner_->switch_to(*current_->fiber);
  } else if (current_ != nullptr) {
    current_->baton->give();
    all_finished_.take();
  }
  return std::exchange(stuck_, std::nullopt);
}

std::optional<Effect> Scheduler::enter(const Call& call) {
  if (current_ == nullptr) return std::nullopt;
  throw_if_killed();
  std::string& description = current_->last_call.assign(call.name);
  if (!call.path.empty()) description.append(" ").append(call.path);
  current_->last_group = call.group;
  now_ += call.group == CallGroup::storage ? call_time_ : call_time_ / 10;
  if (++calls_ - calls_before_run_ > call_limit_) {
    give_up(fmt::format("the tasks are still running after {} calls", call_limit_));
  }
  return take_turn(call);
}

void Scheduler::pause_in_call(std::string_view name, std::string_view path) {
  if (current_ != nullptr && !calls_are_whole_) take_turn({CallGroup::inside, name, path});
}

std::optional<Effect> Scheduler::take_turn(const Call& call) {
  if (!current_->dead) pass_baton();
  await_turn(call);
  throw_if_killed();

  std::optional<Effect> effect = faults_.strike(call, caller(), choices_);
  if (!effect && director_ != nullptr) effect = choose_fault(call);
  if (!effect) return std::nullopt;
  holds_.note_strike(*effect);
  const std::string& description = current_->last_call;
  const std::string_view when = call.group == CallGroup::inside ? "in the middle of" : "before";
  switch (*effect) {
    case Effect::kill:
      record(EventKind::fault, fmt::format("is killed {} {}", when, description));
      kill(current_->process);
      break;
    case Effect::power_loss:
      record(EventKind::fault, fmt::format("power loss {} {}", when, description));
      lose_power();
      break;
    case Effect::delay:
      record(EventKind::fault, fmt::format("stalls {} {}", when, description));
      stall(choose_delay());
      break;
    default:
      record(EventKind::fault, fmt::format("{} at {}", name_of(*effect), description));
      throw_if_killed();
      return effect;
  }
  throw_if_killed();
  return std::nullopt;
}

void Scheduler::record(EventKind kind, std::string text, std::uint64_t link) {
  if (!caller_alive()) return;
  trace_.add({now_, current_ != nullptr ? current_->name : "", kind, std::move(text), link});
  if (on_event_ && kind != EventKind::violation) on_event_();
}

void Scheduler::follow(const Script& script) {
  holds_ = HoldPlan(script.holds);
  answers_ = AnswerPlan(script);
}

std::int64_t Scheduler::answer(Question question, std::int64_t drawn) {
  if (!answers_.is_active()) return drawn;
  Call call;
  if (current_ != nullptr) {
    const std::string_view text = current_->last_call;
    const std::string_view name = text.substr(0, text.find(' '));
    call = {current_->last_group, name, text.substr(std::min(name.size() + 1, text.size()))};
  }
  return answers_.answer(question, drawn, call, caller());
}

void Scheduler::yield() noexcept {
  if (current_ == nullptr || current_->dead) return;
  pass_baton();
  await_turn({CallGroup::task, kLock});
}

/// Follows every place at which the baton may have changed hands, so that holds can give any order
/// that a strategy can.
void Scheduler::await_turn(const Call& point) noexcept {
  if (!holds_.is_active()) return;
  SimTask& task = *current_;
  bool was_held = false;
  while (!task.dead && holds_.stops(point, caller(), [this, id = task.id] { wake(id); })) {
    if (!std::exchange(was_held, true)) {
      record(EventKind::milestone, "is held before " + describe_point(point.name, point.path));
      if (task.dead) break;
    }
    make_unrunnable(task);
    task.waiting_for = "a hold to end";
    pass_baton();
  }
  if (was_held) record(EventKind::milestone, "goes on");
  holds_.pass(point, caller(), task.dead);
}

void Scheduler::suspend(std::string_view waiting_for) noexcept {
  if (caller_alive()) block(waiting_for);
}

void Scheduler::block(std::string_view waiting_for) noexcept {
  assert(current_ != nullptr && "only a task can wait");
  make_unrunnable(*current_);
  current_->waiting_for = waiting_for;
  const bool was_alive = !current_->dead;
  pass_baton();
  if (was_alive) await_turn({CallGroup::task, kWake, current_->last_call});
}

void Scheduler::wake(TaskId task) noexcept {
  if (!tasks_[task]->waiting_for.empty()) make_runnable(*tasks_[task]);
}

void Scheduler::join(TaskId id) noexcept {
  // Also for a dead caller, since the other task may still use what the caller owns.
  SimTask& task = *tasks_[id];
  touch(Shared::task, id, Access::write);
  while (!task.finished) {
    task.joiners.push_back(current_task());
    block("another task to end");
  }
}

void Scheduler::sleep(Duration duration) {
  enter({CallGroup::task, "sleep"});
  // Time passes only when all wait, so this retry could otherwise race with nothing.
  if (current_ == nullptr || !std::exchange(current_->has_just_timed_out, false)) stall(duration);
  throw_if_killed();
}

Duration Scheduler::choose_delay() {
  const std::int64_t seconds =
      answer(Question::delay_seconds, 1 + static_cast<int>(choices_.pick(10)));
  if (seconds > 0) return 1s * seconds;
  // From a few calls of other tasks to a few whole saves.
  constexpr std::array<std::uint64_t, 8> kBounds{1, 1, 8, 32, 64, 128, 128, 256};
  const std::uint64_t drawn = choices_.pick(kBounds[choices_.pick(kBounds.size())]);
  return kUsualCallTime * answer(Question::delay_calls, static_cast<std::int64_t>(drawn));
}

void Scheduler::stall(Duration duration) {
  const Duration until = now_ + duration;
  if (current_ == nullptr) {
    now_ = until;
    while (!late_requests_.empty()) land_request(late_requests_.begin()->first);
    run_due_timers();
    while (holds_.give_way()) run_due_timers();
    return;
  }
  after(duration, [this, task = current_->id] { wake(task); });
  while (now_ < until && caller_alive()) block("time to pass");
}

void Scheduler::after(Duration delay, std::function<void()> action) {
  touch(Shared::counters, 0, Access::write);
  timers_.emplace(now_ + delay, std::move(action));
}

void Scheduler::land_after(Duration delay, std::string_view path, std::function<void()> action) {
  if (holds_.is_active()) {
    action = [this, request = Point({CallGroup::task, kLand, path}, caller()),
              effect = std::move(action)] { land(request, effect); };
  }
  if (director_ == nullptr) return after(delay, std::move(action));
  touch(Shared::counters, 0, Access::write);
  late_requests_[requests_sent_++] = std::move(action);
}

void Scheduler::land(const Point& request, const std::function<void()>& action) {
  const Call call{request.group, request.call, request.path};
  const Caller sender{request.process, request.task, request.activity};
  const std::function<void()> again = [this, request, action] { land(request, action); };
  if (holds_.stops(call, sender, [this, again] { after({}, again); })) return;
  holds_.pass(call, sender);
  action();
}

void Scheduler::kill(ProcessId process) noexcept { finish_process(process, Exit::killed, {}); }

void Scheduler::kill_all() noexcept {
  for (ProcessId process = 0; process < processes_.size(); ++process) kill(process);
}

void Scheduler::lose_power() {
  kill_all();
  if (director_ != nullptr) director_->footprint().note_power_loss();
  // What storage keeps is the world's doing, not the dead caller's.
  SimTask* const caller = std::exchange(current_, nullptr);
  if (on_power_loss_) on_power_loss_();
  record(EventKind::call, "power returns");
  current_ = caller;
}

bool Scheduler::caller_alive() const { return current_ == nullptr || !current_->dead; }

void Scheduler::throw_if_killed() const {
  if (!caller_alive()) throw Killed();
}

TaskId Scheduler::current_task() const {
  assert(current_ != nullptr);
  return current_->id;
}

ProcessId Scheduler::current_process() const { return tasks_[current_task()]->process; }

Caller Scheduler::caller() const {
  if (current_ == nullptr) return {};
  return {processes_[current_->process]->status.name, current_->name, current_->activity};
}

void Scheduler::set_activity(std::string activity) {
  if (current_ == nullptr) return;
  if (holds_.is_active() && !current_->activity.empty() && !current_->dead) {
    holds_.pass({CallGroup::task, kReturn}, caller());
  }
  current_->activity = std::move(activity);
}

const ProcessStatus& Scheduler::status(ProcessId process) const {
  return processes_[process]->status;
}

std::string Scheduler::last_calls() const {
  std::string report;
  std::size_t live = 0;
  for (const auto& task : tasks_) {
    if (task->finished || task->dead || ++live > kMostTasksListed) continue;
    report += fmt::format("\n{}: last call {}", task->name,
                          task->last_call.empty() ? "none" : task->last_call);
    if (!task->waiting_for.empty()) report += fmt::format("; waits for {}", task->waiting_for);
  }
  if (live > kMostTasksListed) report += fmt::format("\nand {} more", live - kMostTasksListed);
  return report;
}

void Scheduler::make_runnable(SimTask& task) noexcept {
  task.waiting_for = {};
  touch(Shared::task, task.id, Access::write);
  if (task.dead) {
    unwinding_.push_back(task.id);
    return;
  }
  task.runnable_at = runnable_.size();
  runnable_.push_back(task.id);
}

void Scheduler::make_unrunnable(SimTask& task) noexcept {
  if (task.dead) std::erase(unwinding_, task.id);
  if (task.runnable_at == SimTask::kNotRunnable) return;
  swap_runnable(task.runnable_at, runnable_.size() - 1);
  runnable_.pop_back();
  task.runnable_at = SimTask::kNotRunnable;
}

void Scheduler::swap_runnable(std::size_t a, std::size_t b) noexcept {
  std::swap(runnable_[a], runnable_[b]);
  tasks_[runnable_[a]]->runnable_at = a;
  tasks_[runnable_[b]]->runnable_at = b;
}

void Scheduler::run_due_timers() {
  while (!timers_.empty() && timers_.begin()->first <= now_) {
    timers_.extract(timers_.begin()).mapped()();
  }
}

Scheduler::SimTask* Scheduler::choose_next() noexcept {
  // Timers and observers act for the world, not for the task whose thread they borrow.
  SimTask* const previous = std::exchange(current_, nullptr);
  if (unfinished_ == 0) return nullptr;
  run_due_timers();
  const auto idle = [&] { return runnable_.empty() && unwinding_.empty(); };
  if (idle() && on_idle_ && !holds_.stops_a_task()) on_idle_();
  while (idle()) {
    if (!late_requests_.empty()) {
      land_request(late_requests_.begin()->first);
    } else if (!timers_.empty()) {
      now_ = timers_.begin()->first;
      run_due_timers();
    } else if (!holds_.give_way()) {
      break;
    }
  }
  if (idle()) give_up("deadlock: every task waits for another");
  if (!unwinding_.empty()) return tasks_[unwinding_.back()].get();

  assert(!runnable_.empty() && "tasks of a dead process wait for each other to end");
  if (director_ != nullptr) return choose_directed(previous);
  const bool can_go_on = previous != nullptr && previous->runnable_at != SimTask::kNotRunnable;
  if (can_go_on) swap_runnable(0, previous->runnable_at);
  return tasks_[runnable_[choices_.pick_task(runnable_, can_go_on)]].get();
}

void Scheduler::pass_baton() noexcept {
  SimTask* const self = current_;
  SimTask* const next = current_ = choose_next();
  if (next == self) return;
  if (owner_) return self->fiber->switch_to(*next->fiber);
  Baton& own = *self->baton;
  next->baton->give();
  own.take();
}

void Scheduler::give_up(std::string_view reason) noexcept {
  if (!stuck_) stuck_ = fmt::format("{}{}", reason, last_calls());
  kill_all();
}

}  // namespace derail::sim
