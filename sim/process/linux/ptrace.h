#pragma once

// The requests of ptrace. A thread can be killed at any moment, so each may fail. Its death is then
// reported next.

#include <sys/types.h>
#include <sys/user.h>

#include <array>
#include <cstdint>
#include <string>

namespace derail::sim {

/// Traces `process`, with all that it starts, and has them killed if this thread ends. Throws Error
/// with advice, saying that `name` was not run.
void start_tracing(pid_t process, const std::string& name);

void resume(pid_t thread, long signal = 0);
unsigned long event_message(pid_t thread);

class Registers {
 public:
  using Arguments = std::array<std::uint64_t, 6>;

  explicit Registers(pid_t thread);
  bool valid() const { return valid_; }
  Arguments arguments() const;
  long number() const;
  std::int64_t result() const;
  std::uint64_t stack_pointer() const;

  void skip_call(std::int64_t result);
  void set_call(long number, const Arguments& arguments);
  /// At the end of a call, whose result stays.
  void restore_call(long number, const Arguments& arguments);

 private:
  void store();

  pid_t thread_;
  user_regs_struct values_{};
  bool valid_ = false;
};

}  // namespace derail::sim
