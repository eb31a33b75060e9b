#include "model/backends/shm/cores.h"

#include <sched.h>

#include <utility>

namespace derail::shm {

void move_to_free_core(std::span<const int> taken) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  if (std::cmp_less_equal(CPU_COUNT(&allowed), taken.size())) return;
  cpu_set_t free = allowed;
  for (const int core : taken) CPU_CLR(core, &free);
  if (::sched_setaffinity(0, sizeof free, &free) != 0) return;
  ::sched_setaffinity(0, sizeof allowed, &allowed);
}

}  // namespace derail::shm
