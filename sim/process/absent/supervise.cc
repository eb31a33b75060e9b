#include <fmt/format.h>

#include "sim/process/isolation.h"

namespace derail::sim {

int supervise(const Executable& /*program*/, const std::string& name,
              const Isolation& /*isolation*/) {
  fmt::println(stderr, "{}this build cannot keep {} from your files. That needs libseccomp.",
               kSupervisorFails, name);
  return 1;
}

}  // namespace derail::sim
