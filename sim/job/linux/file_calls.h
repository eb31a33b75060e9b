#pragma once

// Which system calls of a rank are gates: its requests, those that change a file of its private
// copy, and those that look at what it may change.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sim/job/file_call.h"
#include "sim/job/run_files.h"
#include "sim/process/linux/isolator.h"

namespace derail::sim::job {

// As in sim/job/python/hub.py.
inline constexpr std::uint64_t kHubDescriptor = 0x7FFFDE7A;
inline constexpr std::uint64_t kStacksDescriptor = 999;

/// What a rank does with kHubDescriptor.
enum class HubCall : std::uint8_t { request, fetch_reply, read_clock };

/// The seccomp filter that a rank adds to that of its isolation, in hexadecimal. Throws Error.
const std::string& rank_filter();

std::optional<HubCall> hub_call_of(const Stop& stop);
/// The kernel's name for what a write or a sync acts on. Empty if that has no path.
std::string file_behind(const Stop& stop);
/// Whether the call is no gate, and yet lets a file of the private copy change.
bool changes_unseen(const Stop& stop, const RunFiles& files, int machine);
/// Nothing if the call is no gate. `access` is what the isolation makes of it.
std::optional<FileCall> file_call_of(const Stop& stop, const std::optional<InspectedCall>& access,
                                     const RunFiles& files, int machine);

}  // namespace derail::sim::job
