#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace derail {

/// While it lives, a new ProcessGroupNCCL is one that answers a lost peer by aborting its
/// communicator at once, and leaves the process alone. Only environment variables can say so. They
/// are put back afterwards, for the process's other groups. One thread at a time has one.
class NcclVariables {
 public:
  NcclVariables();
  NcclVariables(const NcclVariables&) = delete;
  ~NcclVariables();

 private:
  void set(const char* name, const char* value);

  std::unique_lock<std::mutex> lock_;
  std::vector<std::pair<const char*, std::optional<std::string>>> before_;
};

}  // namespace derail
