#pragma once

// Files from Python's json module, which writes NaN and Infinity bare. They can be very large, as a
// Trainer's log is, so they are streamed.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "model/env/storage.h"

namespace derail {

/// Null is NaN.
using JsonLeaf = std::variant<bool, double, std::string_view>;

/// `keys` lead to the leaf from the top. The key of an item of an array is its index.
using JsonVisitor = std::function<void(std::span<const std::string> keys, const JsonLeaf& leaf)>;

/// Throws Error, naming `path`, unless it is one JSON document, at most kMaxJsonDepth deep.
void scan_python_json(Storage& storage, const std::string& path, const JsonVisitor& visit = {});

}  // namespace derail
