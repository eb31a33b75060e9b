#pragma once

// The system calls that stop a rank: those that name a file or change one, and its requests.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "sim/fault_plan.h"
#include "sim/job/directory.h"
#include "sim/job/place.h"
#include "sim/process/linux/tracer.h"

namespace derail::sim::job {

// As in sim/job/python/hub.py.
inline constexpr std::uint64_t kHubDescriptor = 0x7FFFDE7A;
inline constexpr std::uint64_t kStacksDescriptor = 999;

/// What a rank does with kHubDescriptor.
enum class HubCall : std::uint8_t { request, fetch_reply, read_clock };

/// A call on something in the job's directory.
struct FileCall {
  /// One of call_names().
  std::string_view name;
  /// From the directory. A rename has both, and one is empty if it lies outside.
  std::string path, new_path;
  bool changes = false;
  bool syncs_all = false;
  /// Paths to put in place of the call's own, by position.
  std::map<int, std::string> redirects;

  /// The errors that it can be made to give.
  EffectSet effects() const;
  /// "rename a.tmp to a".
  std::string describe() const;
};

struct Decoded {
  std::optional<HubCall> hub;
  std::optional<FileCall> file;
  /// Fail it with this errno. With none of the three, let it pass.
  int error = 0;
};

/// The seccomp filter, in hexadecimal. Throws Error.
const std::string& rank_filter();

Decoded decode_call(const Stop& stop, const JobDirectory& directory, const CodeFolders& folders);

}  // namespace derail::sim::job
