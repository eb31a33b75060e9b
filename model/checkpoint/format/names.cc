#include "model/checkpoint/format/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "model/checkpoint/directory.h"

namespace derail {
namespace {

constexpr std::size_t kMaxFileNameBytes = 200;
constexpr std::array<std::string_view, 6> kLeftoverPrefixes = {
    ".derail-saving-",  ".derail-fenced-",  ".derail-superseded-",
    ".derail-retired-", ".derail-pruning-", ".derail-trash-"};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool take_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Takes a number only in the one way in which it is written: no sign, and no leading zero.
bool take_number(std::string_view& text, std::int64_t& number) {
  if (text.empty() || !is_digit(text.front())) return false;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number);
  const std::size_t length = result.ptr - text.data();
  if (result.ec != std::errc() || (text.front() == '0' && length > 1)) return false;
  text.remove_prefix(length);
  return true;
}

/// "<sequence>-<writer>".
std::optional<SaveId> parse_save(std::string_view text, Step step) {
  SaveId save{.step = step};
  if (!take_number(text, save.sequence) || !take_prefix(text, "-")) return std::nullopt;
  const auto writer = parse_hex(text);
  if (!writer || save.sequence > kMaxSequence) return std::nullopt;
  save.writer = *writer;
  return save;
}

}  // namespace

std::string checkpoint_name(Step step) { return fmt::format("{}{}", kCheckpointPrefix, step); }

std::optional<Step> step_of_name(std::string_view name) {
  Step step = 0;
  if (take_prefix(name, kCheckpointPrefix) && take_number(name, step) && name.empty()) return step;
  return std::nullopt;
}

std::optional<std::uint64_t> parse_hex(std::string_view text) {
  if (text.size() != 16) return std::nullopt;
  std::uint64_t value = 0;
  for (const char letter : text) {
    if (!is_digit(letter) && (letter < 'a' || letter > 'f')) return std::nullopt;
    value = value << 4 | (is_digit(letter) ? letter - '0' : letter - 'a' + 10);
  }
  return value;
}

std::string folder_name(const SaveId& save) {
  return fmt::format("save-{}-{:016x}", save.sequence, save.writer);
}

std::optional<SaveId> parse_folder_name(std::string_view name, Step step) {
  return take_prefix(name, "save-") ? parse_save(name, step) : std::nullopt;
}

std::string manifest_name(const SaveId& save) {
  return fmt::format("manifest-{}-{:016x}.json", save.sequence, save.writer);
}

std::optional<SaveId> parse_manifest_name(std::string_view name, Step step) {
  constexpr std::string_view kSuffix = ".json";
  if (!take_prefix(name, "manifest-") || !name.ends_with(kSuffix)) return std::nullopt;
  name.remove_suffix(kSuffix.size());
  return parse_save(name, step);
}

std::string notice_name(const SaveId& save) {
  return fmt::format("pruning-{}-{:016x}", save.sequence, save.writer);
}

std::optional<SaveId> parse_notice_name(std::string_view name, Step step) {
  return take_prefix(name, "pruning-") ? parse_save(name, step) : std::nullopt;
}

std::string leftover_name(const Leftover& leftover) {
  const SaveId& save = leftover.save;
  return fmt::format(
      "{}{}{}-{:016x}", kLeftoverPrefixes.at(static_cast<std::size_t>(leftover.kind)),
      leftover.is_bin() ? "" : fmt::format("{}-", save.step), save.sequence, save.writer);
}

std::optional<Leftover> parse_leftover_name(std::string_view name) {
  for (std::size_t index = 0; index < kLeftoverPrefixes.size(); ++index) {
    if (!take_prefix(name, kLeftoverPrefixes[index])) continue;
    Leftover leftover{static_cast<LeftoverKind>(index)};
    Step step = -1;
    if (!leftover.is_bin() && !(take_number(name, step) && take_prefix(name, "-"))) break;
    const auto save = parse_save(name, step);
    if (!save) break;
    leftover.save = *save;
    return leftover;
  }
  return std::nullopt;
}

bool is_file_name(std::string_view name) {
  const auto is_allowed = [](char letter) {
    return is_digit(letter) || (letter >= 'a' && letter <= 'z') ||
           (letter >= 'A' && letter <= 'Z') || letter == '.' || letter == '_' || letter == '-';
  };
  return !name.empty() && name.size() <= kMaxFileNameBytes && name.front() != '.' &&
         std::ranges::all_of(name, is_allowed);
}

}  // namespace derail
