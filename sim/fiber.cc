#include "sim/fiber.h"

#include <cxxabi.h>
#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace derail::sim {
namespace {

constexpr std::size_t kStackBytes = 1 << 20;
constexpr std::size_t kGuardBytes = 64 << 10;

/// What the Itanium C++ ABI keeps for each thread. A task may give way inside a catch block.
struct ExceptionsInFlight {
  void* caught = nullptr;
  unsigned int uncaught = 0;
};

thread_local std::vector<Fiber*> idle_fibers;
thread_local Fiber* running_fiber = nullptr;

}  // namespace

Fiber& Fiber::reserve(std::function<Fiber&()> job) {
  if (idle_fibers.empty()) {
    void* stack = ::mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) throw std::bad_alloc();
    ::mprotect(stack, kGuardBytes, PROT_NONE);
    ucontext_t& context = idle_fibers.emplace_back(new Fiber)->context_;
    ::getcontext(&context);
    context.uc_stack = {.ss_sp = stack, .ss_size = kStackBytes};
    ::makecontext(&context, serve, 0);
  }
  Fiber& fiber = *idle_fibers.back();
  idle_fibers.pop_back();
  fiber.job_ = std::move(job);
  return fiber;
}

void Fiber::switch_to(Fiber& next) {
  auto& exceptions = *reinterpret_cast<ExceptionsInFlight*>(abi::__cxa_get_globals());
  const ExceptionsInFlight own = std::exchange(exceptions, {});
  running_fiber = &next;
  ::swapcontext(&context_, &next.context_);
  exceptions = own;
}

void Fiber::serve() {
  for (Fiber& self = *running_fiber;;) {
    Fiber& next = std::exchange(self.job_, nullptr)();
    idle_fibers.push_back(&self);
    self.switch_to(next);
  }
}

}  // namespace derail::sim
