#pragma once

#include <cstdint>
#include <string_view>

namespace derail {

enum class Severity : std::uint8_t { info, warning, error };

/// Where messages go. Thread-safe, and never throws.
class Log {
 public:
  virtual ~Log() = default;
  virtual void write(Severity severity, std::string_view message) noexcept = 0;

  void info(std::string_view message) { write(Severity::info, message); }
  void warn(std::string_view message) { write(Severity::warning, message); }
  void error(std::string_view message) { write(Severity::error, message); }
};

}  // namespace derail
