#include "model/backends/shm/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <utility>

namespace derail::shm {

std::optional<std::size_t> count_runnable_threads() {
  // As in "0.35 0.56 1.78 2/102 24635".
  std::ifstream file("/proc/loadavg");
  std::string average;
  std::size_t count = 0;
  if (file >> average >> average >> average >> count) return count;
  return std::nullopt;
}

void move_to_free_core(std::span<const int> taken, std::size_t runnable_threads) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  if (std::cmp_less(CPU_COUNT(&allowed), std::max(taken.size() + 1, runnable_threads))) return;
  cpu_set_t free = allowed;
  for (const int core : taken) CPU_CLR(core, &free);
  if (::sched_setaffinity(0, sizeof free, &free) != 0) return;
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace derail::shm
