#pragma once

// The header of a safetensors file: its length in eight little-endian bytes, then JSON that says
// where each tensor lies in the bytes that follow.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "model/env/storage.h"

namespace derail {

/// Room for about 150,000 tensors.
inline constexpr std::uint64_t kMaxSafetensorsHeaderBytes = 16 << 20;

struct StoredTensor {
  std::string name;
  /// As the format spells it: "F32", "BF16", "I64".
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// From the start of the file.
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
};

struct SafetensorsHeader {
  /// In the order of their bytes, which leave no gap.
  std::vector<StoredTensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// The bytes that come before the first tensor's. Fills in each tensor's offset and size. Throws
/// Error for a header that read_safetensors_header would refuse.
std::string lay_out_safetensors(SafetensorsHeader& header);

/// Throws Error, naming `path`, unless the tensors fill the rest of the file exactly. Allocates
/// nothing on the word of a length that it has not checked.
SafetensorsHeader read_safetensors_header(Reader& reader, const std::string& path);

}  // namespace derail
