#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace derail {

class Descriptor;

/// Who a rank is, and where it meets the others. The default is a group of one.
struct Rendezvous {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  /// Rank 0 listens only on the address that this leads to. If it is localhost, 127.x.x.x or ::1,
  /// no rank listens on any other.
  std::string master_addr = "127.0.0.1";
  std::uint16_t master_port = 29500;
  /// The launcher listens there in place of rank 0, as torchrun does.
  bool launcher_has_store = false;
  /// How often the launcher has restarted the group. It keeps the attempts apart.
  int restart_count = 0;
  /// The longest wait for a peer, to join or to make a call. A peer whose process ended is noticed
  /// at once.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// If set, rank 0 uses this socket and does not bind the port itself.
  std::shared_ptr<const Descriptor> listener;
  /// Whether this rank reaches others on its host through shared memory, rather than TCP.
  bool shared_memory = true;
};

/// From RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT, what torchrun adds, and
/// DERAIL_SHARED_MEMORY. Without RANK and WORLD_SIZE it is a group of one. Throws UsageError.
Rendezvous rendezvous_from_environment();

/// One for each rank of a group on this machine, for threads or forked processes. They meet on a
/// free loopback port, which is held from now on. DERAIL_SHARED_MEMORY counts here too.
std::vector<Rendezvous> loopback_rendezvous(int world_size);

}  // namespace derail
