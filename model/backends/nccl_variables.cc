#include "model/backends/nccl_variables.h"

#include <cstdlib>

namespace derail {
namespace {

std::mutex variables_mutex;

}  // namespace

NcclVariables::NcclVariables() : lock_(variables_mutex) {
  // torchrun sets this to end the process.
  set("TORCH_NCCL_ASYNC_ERROR_HANDLING", "2");
  constexpr const char* kDump = "TORCH_NCCL_DUMP_ON_TIMEOUT";
  // Whoever asks for the flight recorder's dump must be given the time to write it.
  if (const char* dump = std::getenv(kDump); dump != nullptr && dump == std::string("1")) return;
  // After a dump, the heartbeat monitor sleeps for 480 s, and the group's destructor waits for it.
  set(kDump, "0");
  // The watchdog sleeps four times this long before it aborts, whether there is a dump or not.
  set("TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC", "0");
}

NcclVariables::~NcclVariables() {
  for (const auto& [name, value] : before_) {
    value ? ::setenv(name, value->c_str(), /*overwrite=*/1) : ::unsetenv(name);
  }
}

void NcclVariables::set(const char* name, const char* value) {
  const char* old = std::getenv(name);
  before_.emplace_back(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
  ::setenv(name, value, /*overwrite=*/1);
}

}  // namespace derail
