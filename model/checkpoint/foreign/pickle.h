#pragma once

// Reads the plain fields of a Python pickle, and builds no object.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "model/env/storage.h"

namespace derail {

inline constexpr std::uint64_t kMaxPickleBytes = 1 << 30;

/// Anything but None, a whole number or a text has none of these set.
struct PickledValue {
  bool is_none = false;
  std::optional<std::int64_t> integer;
  std::optional<std::string_view> text;
};

/// Gets each text with what follows it, which for a key of a dict, at any depth, is its value.
using PickleVisitor = std::function<void(std::string_view key, const PickledValue& value)>;

/// Throws Error, naming `path`, unless `bytes` are one whole pickle.
void scan_pickle(std::string_view bytes, const std::string& path, const PickleVisitor& visit);

/// The same for the pickle in a file from torch.save. Reads no tensor.
void scan_torch_file(Storage& storage, const std::string& path, const PickleVisitor& visit);

}  // namespace derail
