#include "health/other_core.hpp"

#ifdef __linux__
#include <sched.h>
#endif

namespace drywood::health {

int move_to_other_core() noexcept {
#ifdef __linux__
  cpu_set_t allowed;
  const int current = sched_getcpu();
  if (current < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return -1;
  cpu_set_t others = allowed;
  CPU_CLR(current, &others);
  if (CPU_COUNT(&others) == 0 || sched_setaffinity(0, sizeof others, &others) != 0) return -1;
  const int reached = sched_getcpu();
  sched_setaffinity(0, sizeof allowed, &allowed);
  return reached;
#else
  return -1;
#endif
}

}  // namespace drywood::health
