#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/json.h"
#include "model/zero/config/config.h"

namespace derail {

/// What reading a config has to tell the user.
struct ConfigRemarks {
  /// Such as "fp16.enabled = false".
  std::vector<std::string> autos;
  std::vector<std::string> without_effect;
  std::vector<std::string> unknown;
};

/// One object of a DeepSpeed config. Each call makes a key known; finish() deals with the others.
class ConfigSection {
 public:
  ConfigSection(JsonView view, ConfigRemarks& remarks);

  const JsonView& view() const { return view_; }
  /// Nothing if the key is missing or null.
  std::optional<JsonView> take(std::string_view key);
  std::optional<ConfigSection> section(std::string_view key);
  bool is_auto(std::string_view key) const;
  void remark_auto(std::string_view key, std::string_view value);

  /// Each leaves `value` as it is if the key is missing or "auto". As in DeepSpeed, the value may
  /// be in quotes. Returns whether the key gave one.
  bool read(std::string_view key, bool& value);
  bool read(std::string_view key, double& value);
  bool read(std::string_view key, std::int64_t& value, std::int64_t least, std::int64_t most);
  bool read(std::string_view key, std::optional<Dtype>& value);

  /// Keys that the engine has no use for.
  void ignore(std::initializer_list<std::string_view> keys);
  /// Refuses `feature` unless the key has its `neutral` value.
  void refuse_unless(std::string_view key, const Json& neutral, std::string_view feature);
  /// Refuses `feature` if an "enabled" anywhere under the key is true.
  void refuse_if_enabled(std::string_view key, std::string_view feature);

  /// Refuses a near miss of a known key. Any other is noted: DeepSpeed ignores what launchers and
  /// trainers keep in its config, and each of its releases adds keys.
  void finish();
  /// Refuses every unknown key. For the arguments of an optimizer or a scheduler, where DeepSpeed
  /// does too, and where each would change the result.
  void finish_strictly();

 private:
  template <typename Value, typename Convert>
  bool read_scalar(std::string_view key, Value& value, const Convert& convert);

  JsonView view_;
  ConfigRemarks* remarks_;
  std::vector<std::string_view> known_;
};

/// Throws UsageError at `place`.
[[noreturn]] void refuse_feature(const JsonView& place, std::string_view feature);
std::string lower_case(std::string text);

}  // namespace derail
