#include "sim/job/start/program.h"

#include <algorithm>
#include <numeric>

namespace derail::sim::job {
namespace {

void add_torchruns_variables(Variables& variables) {
  // Nothing listens at the address. Each job has an error file of its own.
  const Variables added = {{"MASTER_ADDR", "127.0.0.1"},
                           {"MASTER_PORT", "29500"},
                           {"GROUP_RANK", "0"},
                           {"GROUP_WORLD_SIZE", "1"},
                           {"ROLE_NAME", "default"},
                           {"TORCHELASTIC_RUN_ID", "none"},
                           {"TORCHELASTIC_RESTART_COUNT", "0"},
                           {"TORCHELASTIC_MAX_RESTARTS", "0"},
                           {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                           {"TORCHELASTIC_ERROR_FILE", ""},
                           {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"}};
  for (const auto& [name, value] : added) variables[name] = value;
  for (const char* name : {"RANK", "LOCAL_RANK", "ROLE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE",
                           "ROLE_WORLD_SIZE", "LOCAL_SIZE"}) {
    variables[name];
  }
}

Program as_rank(Program program, int rank, int count, int machines) {
  const int on_machine = count / machines;
  const auto set = [&](std::initializer_list<const char*> names, int value) {
    for (const char* name : names) {
      if (program.variables.contains(name)) program.variables[name] = std::to_string(value);
    }
  };
  set({"RANK", "ROLE_RANK"}, rank);
  set({"WORLD_SIZE", "ROLE_WORLD_SIZE"}, count);
  set({"LOCAL_RANK"}, rank % on_machine);
  set({"LOCAL_WORLD_SIZE", "LOCAL_SIZE"}, on_machine);
  set({"GROUP_RANK", "NODE_RANK", "CROSS_RANK"}, rank / on_machine);
  set({"GROUP_WORLD_SIZE", "CROSS_SIZE"}, machines);
  for (std::string& word : program.arguments) {
    if (word == "--local_rank=0" || word == "--local-rank=0") {
      word.replace(word.size() - 1, 1, std::to_string(rank % on_machine));
    }
  }
  return program;
}

}  // namespace

const StandIn* JobStart::stand_in_of(int rank) const {
  const auto found = std::ranges::find_if(
      stand_ins, [&](const StandIn& each) { return std::ranges::count(each.ranks, rank) > 0; });
  return found == stand_ins.end() ? nullptr : &*found;
}

JobStart resized(JobStart start, int count, int machines) {
  Program first = start.ranks[0];
  const bool has_launcher =
      first.variables.contains("LOCAL_RANK") && first.variables.contains("MASTER_ADDR");
  const auto size = first.variables.find("WORLD_SIZE");
  const bool is_whole = size == first.variables.end() || size->second == std::to_string(count);
  if (has_launcher && is_whole && std::ssize(start.ranks) == count && start.machines == machines) {
    return start;
  }
  if (!has_launcher) add_torchruns_variables(first.variables);
  start.ranks.clear();
  for (int rank = 0; rank < count; ++rank)
    start.ranks.push_back(as_rank(first, rank, count, machines));
  for (StandIn& stand_in : start.stand_ins) {
    if (stand_in.ranks.empty()) continue;
    stand_in.ranks.resize(count);
    std::iota(stand_in.ranks.begin(), stand_in.ranks.end(), 0);
    stand_in.is_launcher = true;
  }
  start.machines = machines;
  start.gpus = count / machines;
  return start;
}

int machines_for(int ranks, int most) {
  while (ranks % most != 0) --most;
  return most;
}

std::map<std::string, std::optional<std::string>> changes(const Variables& from,
                                                          const Variables& to) {
  std::map<std::string, std::optional<std::string>> changed;
  for (const auto& [name, value] : from) {
    if (!to.contains(name)) changed[name];
  }
  for (const auto& [name, value] : to) {
    const auto before = from.find(name);
    if (before == from.end() || before->second != value) changed[name] = value;
  }
  return changed;
}

}  // namespace derail::sim::job
