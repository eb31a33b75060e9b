#include "model/backends/rendezvous.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string_view>

#include "model/backends/sockets.h"
#include "model/env/error.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr int kAnyInt = std::numeric_limits<int>::max();

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string_view required(const char* name) {
  if (!variable(name).empty()) return variable(name);
  throw UsageError(
      fmt::format("{} is not set. A rank needs RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT; to "
                  "run alone, set neither RANK nor WORLD_SIZE.",
                  name));
}

int number(const char* name, int least, int most, std::optional<int> otherwise = std::nullopt) {
  if (otherwise && variable(name).empty()) return *otherwise;
  const std::string_view text = required(name);
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    throw UsageError(fmt::format("{} is \"{}\", but must be a whole number from {} to {}.", name,
                                 shortened(text), least, most));
  }
  return value;
}

bool allows_shared_memory() { return number("DERAIL_SHARED_MEMORY", 0, 1, 1) == 1; }

}  // namespace

Rendezvous rendezvous_from_environment() {
  Rendezvous rendezvous;
  if (variable("RANK").empty() && variable("WORLD_SIZE").empty()) return rendezvous;
  rendezvous.world_size = number("WORLD_SIZE", 1, kAnyInt);
  rendezvous.rank = number("RANK", 0, rendezvous.world_size - 1);
  rendezvous.local_rank = number("LOCAL_RANK", 0, kAnyInt, 0);
  if (rendezvous.world_size == 1) return rendezvous;
  rendezvous.master_addr = required("MASTER_ADDR");
  rendezvous.master_port = static_cast<std::uint16_t>(number("MASTER_PORT", 1, 65535));
  rendezvous.launcher_has_store = variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  rendezvous.restart_count = number("TORCHELASTIC_RESTART_COUNT", 0, kAnyInt, 0);
  rendezvous.shared_memory = allows_shared_memory();
  return rendezvous;
}

std::vector<Rendezvous> loopback_rendezvous(int world_size) {
  Rendezvous shared{.world_size = world_size, .shared_memory = allows_shared_memory()};
  auto listener = std::make_shared<const Descriptor>(listen_on(shared.master_addr, 0));
  shared.master_port = port_of(*listener);
  std::vector<Rendezvous> ranks(world_size, shared);
  for (int rank = 0; rank < world_size; ++rank) ranks[rank].rank = ranks[rank].local_rank = rank;
  ranks.front().listener = std::move(listener);
  return ranks;
}

}  // namespace derail
