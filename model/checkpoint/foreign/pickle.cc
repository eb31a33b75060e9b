#include "model/checkpoint/foreign/pickle.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace derail {
namespace {

/// The opcodes are those of Python's pickletools, for protocols 2 to 5.
class PickleScanner {
 public:
  PickleScanner(std::string_view bytes, const std::string& path) : rest_(bytes), path_(path) {}

  /// Calls `visit` with each opcode that builds something, and its value. Returns what follows.
  template <typename Visit>
  std::string_view scan_first(const Visit& visit) {
    if (!rest_.starts_with('\x80')) refuse();
    for (char opcode = take(1)[0]; opcode != '.'; opcode = take(1)[0]) {
      if (is_bookkeeping(opcode)) continue;
      last_ = value_of(opcode);
      visit(opcode, last_);
    }
    return rest_;
  }

  template <typename Visit>
  void scan_all(const Visit& visit) {
    if (!scan_first(visit).empty()) refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    throw Error(fmt::format("{}: it is not a whole pickle", path_));
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) refuse();
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  std::uint64_t number(std::size_t size_bytes) {
    std::uint64_t value = 0;
    take(size_bytes).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view take_line() {
    const std::string_view line = take(std::min(rest_.find('\n'), rest_.size()) + 1);
    return line.substr(0, line.size() - 1);
  }

  void remember(std::uint64_t index) {
    if (last_.text || last_.class_name) names_[index] = last_;
    ++remembered_;
  }

  PickledValue recall(std::uint64_t index) const {
    const auto found = names_.find(index);
    return found == names_.end() ? PickledValue{} : found->second;
  }

  /// Consumes an opcode that can stand between a key and its value.
  bool is_bookkeeping(char opcode) {
    if (opcode == '\x80' || opcode == '\x95') {
      take(opcode == '\x80' ? 1 : 8);
    } else if (opcode == 'q' || opcode == 'r') {
      remember(number(opcode == 'q' ? 1 : 4));
    } else if (opcode == '\x94') {
      remember(remembered_);
    } else {
      return false;
    }
    return true;
  }

  PickledValue value_of(char opcode) {
    switch (opcode) {
      case 'N':
        return {.is_none = true};
      case 'K':
        return {.integer = number(1)};
      case 'M':
        return {.integer = number(2)};
      case 'J':
        return {.integer = static_cast<std::int32_t>(number(4))};
      case '\x8a':
        return {.integer = number(number(1))};
      case '\x8c':
        return {.text = take(number(1))};
      case 'X':
        return {.text = take(number(4))};
      case 'c':
        take_line();
        return {.class_name = take_line()};
      case '\x93':
        return {.class_name = last_.text};
      case 'h':
        return recall(number(1));
      case 'j':
        return recall(number(4));
      default:
        skip_argument(opcode);
        return {};
    }
  }

  void skip_argument(char opcode) {
    const auto is_one_of = [&](std::string_view opcodes) {
      return opcodes.find(opcode) != std::string_view::npos;
    };
    if (is_one_of("UC")) {
      take(number(1));
    } else if (is_one_of("TB\x8b")) {
      take(number(4));
    } else if (is_one_of("\x8d\x8e\x96")) {
      take(number(8));
    } else if (opcode == 'G') {
      take(8);
    } else if (!is_one_of("(012QRabd}el]ost)u\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x97\x98")) {
      refuse();
    }
  }

  std::string_view rest_;
  const std::string& path_;
  PickledValue last_;
  std::unordered_map<std::uint64_t, PickledValue> names_;
  std::uint64_t remembered_ = 0;
};

}  // namespace

void scan_pickle(std::string_view bytes, const std::string& path, const PickleVisitor& visit) {
  std::optional<std::string_view> key;
  PickleScanner(bytes, path).scan_all([&](char /*opcode*/, const PickledValue& value) {
    if (key) visit(*key, value);
    key = value.text;
  });
}

std::optional<std::size_t> pickle_size(std::string_view bytes) {
  try {
    return bytes.size() - PickleScanner(bytes, "").scan_first([](char, const auto&) {}).size();
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::map<std::string, PickledStorage> storages_in(std::string_view bytes, const std::string& path) {
  std::map<std::string, PickledStorage> storages;
  // A reference is the persistent id ("storage", class, key, device, elements, ...).
  std::vector<PickledValue> fields;
  PickleScanner(bytes, path).scan_all([&](char opcode, const PickledValue& value) {
    if (value.class_name) fields.clear();
    if (fields.size() < 4) fields.push_back(value);
    if (opcode != 'Q' || fields.size() < 4) return;
    const auto& [type, key, elements] =
        std::tie(fields[0].class_name, fields[1].text, fields[3].integer);
    if (!type || !type->ends_with("Storage") || !key || !elements || *elements < 0) return;
    storages.try_emplace(std::string(*key), std::string(*type), *elements);
  });
  return storages;
}

}  // namespace derail
