#include "sim/process/linux/ptrace.h"

#include <elf.h>
#include <fmt/format.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>

#include "model/env/error.h"
#include "model/os/exec.h"

namespace derail::sim {

void start_tracing(pid_t process, const std::string& name) {
  constexpr long kOptions = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK |
                            PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC |
                            PTRACE_O_EXITKILL;
  if (::ptrace(PTRACE_SEIZE, process, nullptr, kOptions) == 0) return;
  throw Error(fmt::format(
      "ptrace is not allowed here ({}), so {} was not run. In a container, allow it with "
      "--cap-add=SYS_PTRACE; kernel.yama.ptrace_scope must be 0 or 1; and derail cannot itself "
      "run under strace -f or another tracer.",
      error_text(errno), name));
}

void resume(pid_t thread, long signal) { ::ptrace(PTRACE_CONT, thread, nullptr, signal); }

unsigned long event_message(pid_t thread) {
  unsigned long message = 0;
  ::ptrace(PTRACE_GETEVENTMSG, thread, nullptr, &message);
  return message;
}

Registers::Registers(pid_t thread) : thread_(thread) {
  iovec into{&values_, sizeof values_};
  valid_ = ::ptrace(PTRACE_GETREGSET, thread, long{NT_PRSTATUS}, &into) == 0;
}

void Registers::store() {
  iovec from{&values_, sizeof values_};
  ::ptrace(PTRACE_SETREGSET, thread_, long{NT_PRSTATUS}, &from);
}

#ifdef __x86_64__
Registers::Arguments Registers::arguments() const {
  return {values_.rdi, values_.rsi, values_.rdx, values_.r10, values_.r8, values_.r9};
}

long Registers::number() const { return static_cast<long>(values_.orig_rax); }
std::int64_t Registers::result() const { return static_cast<std::int64_t>(values_.rax); }
std::uint64_t Registers::stack_pointer() const { return values_.rsp; }

void Registers::skip_call(std::int64_t result) {
  values_.orig_rax = -1;
  values_.rax = result;
  store();
}

void Registers::set_call(long number, const Arguments& arguments) {
  values_.orig_rax = number;
  values_.rdi = arguments[0];
  values_.rsi = arguments[1];
  values_.rdx = arguments[2];
  values_.r10 = arguments[3];
  values_.r8 = arguments[4];
  values_.r9 = arguments[5];
  store();
}

void Registers::restore_call(long number, const Arguments& arguments) {
  set_call(number, arguments);
}
#else
Registers::Arguments Registers::arguments() const {
  const auto& x = values_.regs;
  return {x[0], x[1], x[2], x[3], x[4], x[5]};
}

long Registers::number() const { return static_cast<long>(values_.regs[8]); }
std::int64_t Registers::result() const { return static_cast<std::int64_t>(values_.regs[0]); }
std::uint64_t Registers::stack_pointer() const { return values_.sp; }

void Registers::skip_call(std::int64_t result) {
  Arguments with_result = arguments();
  with_result[0] = result;
  set_call(-1, with_result);
}

void Registers::set_call(long number, const Arguments& arguments) {
  int call = static_cast<int>(number);
  iovec from{&call, sizeof call};
  ::ptrace(PTRACE_SETREGSET, thread_, long{NT_ARM_SYSTEM_CALL}, &from);
  std::ranges::copy(arguments, values_.regs);
  store();
}

void Registers::restore_call(long /*number*/, const Arguments& arguments) {
  // The first register now holds the result.
  std::copy(arguments.begin() + 1, arguments.end(), values_.regs + 1);
  store();
}
#endif

}  // namespace derail::sim
