#pragma once

#include <cstdint>
#include <string>

#include "model/os/descriptor.h"

namespace derail {

/// By its spelling alone. A machine's own name may resolve to loopback here, yet be meant for
/// others.
bool is_loopback(const std::string& host);

/// Port 0 takes a free one. Throws Error, as do the others.
Descriptor listen_on(const std::string& host, std::uint16_t port);
std::uint16_t port_of(const Descriptor& socket);

/// The address that this machine would use to reach `host`, as a number. Nothing is sent.
std::string local_address_toward(const std::string& host);

}  // namespace derail
