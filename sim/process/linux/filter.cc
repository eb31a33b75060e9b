#include "sim/process/linux/filter.h"

#include <fmt/format.h>
#include <sys/mman.h>

#include <cerrno>

#include "model/env/error.h"
#include "model/os/descriptor.h"
#include "model/os/exec.h"

namespace derail::sim {
namespace {

void check(int result) {
  if (result < 0) throw Error(fmt::format("cannot make a seccomp filter: {}", error_text(-result)));
}

}  // namespace

FilterBuilder::FilterBuilder(std::uint16_t foreign_rule)
    : filter_(seccomp_init(SCMP_ACT_ALLOW), seccomp_release) {
  check(filter_ ? 0 : -ENOMEM);
  check(seccomp_attr_set(filter_.get(), SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_TRACE(foreign_rule)));
}

void FilterBuilder::stop_at(const char* call, std::uint16_t rule,
                            const std::vector<scmp_arg_cmp>& conditions) {
  const int number = seccomp_syscall_resolve_name(call);
  if (number < 0) return;
  const std::uint32_t stop = SCMP_ACT_TRACE(rule);
  if (conditions.empty()) check(seccomp_rule_add(filter_.get(), stop, number, 0));
  for (const scmp_arg_cmp& condition : conditions) {
    check(seccomp_rule_add_array(filter_.get(), stop, number, 1, &condition));
  }
}

std::vector<sock_filter> FilterBuilder::build() const {
  const Descriptor memory(::memfd_create("filter", MFD_CLOEXEC));
  check(seccomp_export_bpf(filter_.get(), memory.get()));
  std::vector<sock_filter> program(BPF_MAXINSNS);
  const ssize_t size = ::pread(memory.get(), program.data(), BPF_MAXINSNS * sizeof program[0], 0);
  check(size < 0 ? -errno : 0);
  program.resize(size / sizeof program[0]);
  return program;
}

}  // namespace derail::sim
