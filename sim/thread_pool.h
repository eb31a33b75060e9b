#pragma once

#include <semaphore.h>

#include <functional>

namespace derail::sim {

/// The right to run. A POSIX semaphore, because std::binary_semaphore spins before it sleeps,
/// which only delays the thread that it waits for when both share a core.
class Baton {
 public:
  Baton() { ::sem_init(&semaphore_, 0, 0); }
  Baton(const Baton&) = delete;
  ~Baton() { ::sem_destroy(&semaphore_); }

  void give() { ::sem_post(&semaphore_); }
  void take() {
    while (::sem_wait(&semaphore_) != 0) {
    }
  }

 private:
  sem_t semaphore_{};
};

/// Reserves a pooled thread, and returns its baton. `job` starts when that is first given. The
/// baton that `job` returns is given once the thread is back in the pool.
///
/// Tasks with tensors need real threads, not fibers, because autograd keeps its ready queue in
/// thread-local storage.
Baton& reserve_thread(std::function<Baton&()> job);

}  // namespace derail::sim
