#pragma once

#include <memory>
#include <vector>

#include "model/backends/shm/segment.h"
#include "model/env/collectives.h"

namespace derail::shm {

/// Another rank with which this one shares memory.
struct Neighbour {
  int rank = 0;
  std::unique_ptr<Segment> segment;
  Ring inbound;
  Ring outbound;
  /// It carries nothing more, and hangs up when the neighbour's end of `presence` is closed.
  Descriptor lifeline;
  Descriptor presence;
};

struct Neighbourhood {
  std::unique_ptr<Segment> own;
  /// In rank order.
  std::vector<Neighbour> neighbours;
};

/// Every rank calls it. Two ranks become neighbours if both are `willing`, run as one user, and
/// can hand each other their segments over a Unix socket. They always agree on that.
Neighbourhood meet_neighbours(Peers& peers, bool willing);

}  // namespace derail::shm
