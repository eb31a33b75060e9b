#pragma once

#include <linux/filter.h>
#include <seccomp.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace derail::sim {

/// Makes a seccomp filter that stops a traced program at chosen calls. All of it throws Error.
class FilterBuilder {
 public:
  /// Every call of a process of another architecture stops, with `foreign_rule`.
  explicit FilterBuilder(std::uint16_t foreign_rule);

  /// The tracer is told `rule`. The call stops if any of `conditions` holds, or if there are none.
  /// A call that this architecture lacks is passed over.
  void stop_at(const char* call, std::uint16_t rule, const std::vector<scmp_arg_cmp>& conditions);

  /// Exported rather than loaded, because another process loads it.
  std::vector<sock_filter> build() const;

 private:
  std::unique_ptr<void, void (*)(void*)> filter_;
};

}  // namespace derail::sim
