#include "sim/tasks.h"

#include <utility>

#include "sim/strategy/split_mix.h"

namespace derail::sim {
namespace {

class SimTask final : public Task {
 public:
  SimTask(Scheduler& scheduler, TaskId id) : scheduler_(scheduler), id_(id) {}
  ~SimTask() override { scheduler_.join(id_); }

 private:
  Scheduler& scheduler_;
  TaskId id_;
};

class SimMonitor final : public Monitor {
 public:
  SimMonitor(Scheduler& scheduler, std::uint64_t id) : scheduler_(scheduler), id_(id) {}

  void lock() noexcept override {
    scheduler_.yield();
    acquire();
  }
  void unlock() noexcept override {
    held_ = false;
    wake_all(lockers_);
  }
  void wait() override {
    constexpr int kWaitsPerSpuriousWake = 32;
    scheduler_.throw_if_killed();
    unlock();
    if (scheduler_.happens(Question::spurious_wake, kWaitsPerSpuriousWake)) {
      scheduler_.yield();
    } else {
      waiters_.push_back(scheduler_.current_task());
      scheduler_.suspend(kNotification);
    }
    acquire();
    scheduler_.throw_if_killed();
  }
  void notify_all() noexcept override { wake_all(waiters_); }

 private:
  void acquire() noexcept {
    scheduler_.touch(Shared::monitor, id_, Access::write);
    while (held_ && scheduler_.caller_alive()) {
      lockers_.push_back(scheduler_.current_task());
      scheduler_.suspend("a lock");
    }
    held_ = true;
  }
  void wake_all(std::vector<TaskId>& tasks) noexcept {
    scheduler_.touch(Shared::monitor, id_, Access::write);
    for (const TaskId task : tasks) scheduler_.wake(task);
    tasks.clear();
  }

  Scheduler& scheduler_;
  std::uint64_t id_;
  bool held_ = false;
  std::vector<TaskId> lockers_;
  std::vector<TaskId> waiters_;
};

class SimTasks final : public Tasks {
 public:
  explicit SimTasks(Scheduler& scheduler) : scheduler_(scheduler) {}

  std::unique_ptr<Task> spawn(std::string name, std::function<void()> body) override {
    return std::make_unique<SimTask>(scheduler_,
                                     scheduler_.start_task(std::move(name), std::move(body)));
  }
  std::unique_ptr<Monitor> make_monitor() override {
    return std::make_unique<SimMonitor>(scheduler_, ++monitors_);
  }
  Duration now() override { return scheduler_.now(); }
  void sleep(Duration duration) override { scheduler_.sleep(duration); }
  std::uint64_t unique_id() override {
    scheduler_.touch(Shared::counters, 0, Access::write);
    return ids_.next();
  }

 private:
  Scheduler& scheduler_;
  SplitMix ids_{0};
  std::uint64_t monitors_ = 0;
};

}  // namespace

std::unique_ptr<Tasks> make_tasks(Scheduler& scheduler) {
  return std::make_unique<SimTasks>(scheduler);
}

}  // namespace derail::sim
