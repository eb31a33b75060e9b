#pragma once

#include <functional>
#include <string>

namespace derail {
struct EngineParts;
struct ManagerParts;
}  // namespace derail

namespace derail::props {

/// A known bug, planted by replacing or wrapping one part of the reference.
struct Bug {
  /// Says what it is, as "partial-checkpoint-is-latest".
  std::string name;
  /// One sentence on what goes wrong.
  std::string summary;
  /// The software and report that it comes from.
  std::string origin;
  /// The name of the invariant that must fail for it to count as caught.
  std::string invariant;
  /// Each is called for every new engine or manager, if set.
  std::function<void(EngineParts&)> plant_in_engine;
  std::function<void(ManagerParts&)> plant_in_manager;
};

}  // namespace derail::props
