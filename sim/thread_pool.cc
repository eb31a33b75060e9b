#include "sim/thread_pool.h"

#include <pthread.h>

#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace derail::sim {
namespace {

struct PooledThread {
  Baton baton;
  std::function<Baton&()> job;
};

struct Pool {
  std::mutex mutex;
  std::vector<PooledThread*> idle;
};

// Never destroyed, since its threads sleep until the process ends.
Pool& pool() {
  static Pool* const instance = [] {
    // A forked child has none of the threads.
    ::pthread_atfork(nullptr, nullptr, [] { pool().idle.clear(); });
    return new Pool;
  }();
  return *instance;
}

void serve(PooledThread* thread) {
  for (;;) {
    thread->baton.take();
    Baton& next = std::exchange(thread->job, nullptr)();
    {
      const std::lock_guard lock(pool().mutex);
      pool().idle.push_back(thread);
    }
    next.give();
  }
}

}  // namespace

Baton& reserve_thread(std::function<Baton&()> job) {
  const std::lock_guard lock(pool().mutex);
  std::vector<PooledThread*>& idle = pool().idle;
  if (idle.empty()) {
    auto fresh = std::make_unique<PooledThread>();
    std::thread(serve, fresh.get()).detach();
    idle.push_back(fresh.release());
  }
  PooledThread* thread = idle.back();
  idle.pop_back();
  thread->job = std::move(job);
  return thread->baton;
}

}  // namespace derail::sim
