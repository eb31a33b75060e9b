#pragma once

// Reads the plain fields of a Python pickle, and builds no object.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "model/env/error.h"

namespace derail {

inline constexpr std::uint64_t kMaxPickleBytes = 1 << 30;

/// Anything but None, a whole number, a text or a class has none of these set.
struct PickledValue {
  bool is_none = false;
  std::optional<std::int64_t> integer;
  std::optional<std::string_view> text;
  /// Without its module.
  std::optional<std::string_view> class_name;
};

/// Gets each text with what follows it, which for a key of a dict, at any depth, is its value.
using PickleVisitor = std::function<void(std::string_view key, const PickledValue& value)>;

/// Throws Error, naming `path`, unless `bytes` are one whole pickle.
void scan_pickle(std::string_view bytes, const std::string& path, const PickleVisitor& visit);

/// The size of the pickle that `bytes` start with. Nothing if they start with no whole one.
std::optional<std::size_t> pickle_size(std::string_view bytes);

/// The memory of one or more tensors, which torch.save writes apart from the pickle.
struct PickledStorage {
  /// As "FloatStorage".
  std::string class_name;
  std::uint64_t elements = 0;
};

/// Those that a pickle from torch.save refers to, by key. Throws as scan_pickle does.
std::map<std::string, PickledStorage> storages_in(std::string_view bytes, const std::string& path);

}  // namespace derail
