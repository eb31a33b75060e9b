#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "model/checkpoint/checkpoint.h"
#include "model/zero/config/config.h"
#include "model/zero/progress.h"

namespace derail::props {

/// Ends a run that can no longer learn, by throwing Error. Every rank sees the same progress, so
/// all throw together.
class DivergenceWatch {
 public:
  /// With no scale to lower, this many updates may be skipped in a row.
  static constexpr std::int64_t kMostSkips = 32;

  DivergenceWatch(EngineConfig config, std::string model_dir)
      : config_(std::move(config)), model_dir_(std::move(model_dir)) {}

  void saved(Step step) { last_saved_ = step; }
  /// Gives up if updates are being skipped, and nothing is left that could end that.
  void after_step(const Progress& before, const Progress& after);
  [[noreturn]] void give_up(Step step, std::string_view cause) const;

  /// For one whose loss is not finite.
  [[noreturn]] static void refuse_checkpoint(const std::string& path);

 private:
  EngineConfig config_;
  std::string model_dir_;
  std::optional<Step> last_saved_;
  std::int64_t skips_in_a_row_ = 0;
};

}  // namespace derail::props
