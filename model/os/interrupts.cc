#include "model/os/interrupts.h"

#include <csignal>

namespace derail {
namespace {

volatile std::sig_atomic_t interrupt_seen = 0;

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (interrupt_seen == 0) interrupt_seen = signal;
  };
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
}

bool interrupted() { return interrupt_seen != 0; }

int interrupting_signal() { return interrupt_seen; }

}  // namespace derail
