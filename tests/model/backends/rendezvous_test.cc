#include "model/backends/rendezvous.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>

#include "model/backends/sockets.h"
#include "model/env/error.h"

namespace derail {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Variables = std::map<std::string, std::string>;

Rendezvous read_with(const Variables& variables) {
  for (const auto& [name, value] : variables) ::setenv(name.c_str(), value.c_str(), 1);
  const std::shared_ptr<void> clear(nullptr, [&](void*) {
    for (const auto& variable : variables) ::unsetenv(variable.first.c_str());
  });
  return rendezvous_from_environment();
}

const Variables kLaunched = {{"RANK", "5"},
                             {"WORLD_SIZE", "8"},
                             {"LOCAL_RANK", "1"},
                             {"MASTER_ADDR", "localhost"},
                             {"MASTER_PORT", "29511"},
                             {"TORCHELASTIC_USE_AGENT_STORE", "True"}};

TEST(Rendezvous, IsAGroupOfOneWithoutALauncher) { EXPECT_EQ(read_with({}).world_size, 1); }

TEST(Rendezvous, ReadsWhatTorchrunSets) {
  const Rendezvous found = read_with(kLaunched);
  EXPECT_EQ(std::tuple(found.rank, found.world_size, found.local_rank), std::tuple(5, 8, 1));
  EXPECT_EQ(found.master_addr, "localhost");
  EXPECT_EQ(found.master_port, 29511);
  EXPECT_TRUE(found.launcher_has_store);
}

TEST(Rendezvous, SharedMemoryCanBeTurnedOff) {
  Variables variables = kLaunched;
  EXPECT_TRUE(read_with(variables).shared_memory);
  variables["DERAIL_SHARED_MEMORY"] = "0";
  EXPECT_FALSE(read_with(variables).shared_memory);
}

TEST(Rendezvous, NamesTheVariableThatIsWrong) {
  const std::pair<std::string, std::string> cases[] = {
      {"RANK", "8"},       {"RANK", "-1"},          {"RANK", ""},
      {"WORLD_SIZE", "0"}, {"WORLD_SIZE", "8x"},    {"LOCAL_RANK", "99999999999"},
      {"MASTER_ADDR", ""}, {"MASTER_PORT", "65536"}};
  for (const auto& [name, value] : cases) {
    Variables variables = kLaunched;
    variables[name] = value;
    EXPECT_THAT([&] { read_with(variables); }, ThrowsMessage<UsageError>(HasSubstr(name + " is")));
  }
}

TEST(Rendezvous, HoldsItsLoopbackPort) {
  const std::vector<Rendezvous> group = loopback_rendezvous(2);
  EXPECT_EQ(group[1].rank, 1);
  EXPECT_TRUE(is_loopback(local_address_toward(group[1].master_addr)));
  EXPECT_THAT([&] { listen_on("localhost", group[1].master_port); },
              ThrowsMessage<Error>(HasSubstr("already in use")));
  EXPECT_FALSE(is_loopback("127.example"));
}

}  // namespace
}  // namespace derail
