#pragma once

#include <c10/core/Device.h>

#include <memory>

#include "model/backends/rendezvous.h"
#include "model/env/collectives.h"

namespace derail {

/// Joins a group of real processes, and returns once all have. Host tensors and messages go
/// through shared memory to ranks on this host, and over Gloo to the others. If `device` is a GPU,
/// its tensors go over NCCL. Throws PeerError if the group does not form in time.
///
/// Gloo uses the interface that GLOO_SOCKET_IFNAME names, or else the one that reaches the master.
std::unique_ptr<Collectives> connect(const Rendezvous& rendezvous, c10::Device device = c10::kCPU);

}  // namespace derail
