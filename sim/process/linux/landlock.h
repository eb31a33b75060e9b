#pragma once

#include <string>
#include <vector>

#include "model/os/descriptor.h"

namespace derail::sim {

/// A second line behind the private copy: the kernel itself refuses to write anywhere but in
/// `writable`, on devices and in /proc. It does nothing before Linux 5.19, or where Landlock is
/// off.
class WriteFence {
 public:
  explicit WriteFence(const std::vector<std::string>& writable);

  /// For this thread and all that it starts, once it can gain no privileges.
  void raise() const;

 private:
  void allow(const std::string& path, std::uint64_t rights) const;

  Descriptor rules_;
};

}  // namespace derail::sim
