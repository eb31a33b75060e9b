#include "sim/process/isolation.h"

#include <fmt/format.h>

#include <memory>

#include "model/env/error.h"
#include "sim/process/paths.h"

namespace derail::sim {

Isolation isolation_in(const std::string& scratch, bool allows_network) {
  const auto layer = std::make_shared<Layer>(canonical_path(scratch) + "/private");
  const auto view = std::make_shared<FileView>(
      Zones{layer.get(), nullptr, {{canonical_path(scratch), nullptr}}, scratch});
  return {
      [layer, view](pid_t /*thread*/) -> FileView& { return *view; },
      {scratch},
      allows_network,
      [](pid_t /*thread*/, const std::string& refusal) { fmt::println(stderr, "{}", refusal); }};
}

void require_supervised(const std::string& output) {
  const std::size_t at = output.rfind(kSupervisorFails);
  if (at == std::string::npos) return;
  const std::string rest = output.substr(at + kSupervisorFails.size());
  throw Error(rest.substr(0, rest.find('\n')));
}

}  // namespace derail::sim
