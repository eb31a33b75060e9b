#pragma once

// Each fixture has checkpoints at steps 1, 2 and 10. fixtures/checkpoints/README.md says what wrote
// them.

#include <filesystem>
#include <string>
#include <vector>

#include "model/backends/storage_for.h"
#include "model/checkpoint/foreign/prune.h"
#include "model/checkpoint/foreign/verify.h"
#include "tests/support/paths.h"
#include "tests/support/scratch.h"

namespace derail {

inline std::string fixture(const std::string& tool) {
  return testing::source_path("fixtures/checkpoints/" + tool);
}

/// A fixture that a test may change.
class Copy {
 public:
  explicit Copy(const std::string& tool) { add(tool, ""); }

  /// Copies a fixture, or a part of one, to `name`.
  void add(const std::string& source, const std::string& name) const {
    std::filesystem::create_directories(std::filesystem::path(*this / name).parent_path());
    std::filesystem::copy(fixture(source), *this / name, std::filesystem::copy_options::recursive);
  }

  std::string operator/(const std::string& name) const { return scratch_ / name; }
  void write(const std::string& name, std::string_view bytes) const { scratch_.write(name, bytes); }
  Inventory inventory() const { return take_inventory(env_, scratch_.path()); }
  Verification verify() const { return verify_directory(env_, scratch_.path()); }
  Resumable resumable() const { return check_resumable(env_, scratch_.path()); }
  Plan prune(const RetentionPolicy& policy, Trust trust = Trust::contents,
             PruneMode mode = PruneMode::remove) const {
    return prune_any_layout(env_, scratch_.path(), policy, trust, mode);
  }

 private:
  testing::Scratch scratch_;
  Env env_ = standalone_env(scratch_.path());
};

inline std::vector<Step> complete_steps(const Inventory& inventory) {
  std::vector<Step> steps;
  for (const Item& item : inventory.items) {
    if (item.is_complete()) steps.push_back(item.info.step);
  }
  return steps;
}

}  // namespace derail
