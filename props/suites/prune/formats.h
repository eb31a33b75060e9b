#pragma once

// The smallest files of the formats that the tools write, so that a run takes microseconds to set
// up and needs no fixture. Written from the formats' descriptions, not with model/'s code.

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace derail::props::prune {

/// Stands for a tensor of four floats in each file that has one.
inline constexpr std::string_view kTensorBytes = "a tensor's bytes";
/// Its third is NaN.
inline constexpr std::string_view kDivergedBytes = "a tensor's\xc0\x7fytes";

/// Python's None, an int or a str.
using PickleItems =
    std::vector<std::pair<std::string, std::variant<std::monostate, std::int64_t, std::string>>>;

/// A dict, in protocol 2.
std::string pickled(const PickleItems& items);
/// As torch.save writes a dict that also has one tensor.
std::string torch_file(const PickleItems& items = {}, std::string_view tensor = kTensorBytes);
/// The same, with `_use_new_zipfile_serialization` off.
std::string legacy_torch_file(const PickleItems& items, std::string_view tensor);
std::string safetensors_file(std::string_view tensor);
std::string ocdbt_manifest();

}  // namespace derail::props::prune
