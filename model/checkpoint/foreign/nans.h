#pragma once

// A run that has diverged saves whole files, which pass every checksum.

#include <cstdint>
#include <string>
#include <string_view>

#include "model/checkpoint/format/safetensors.h"

namespace derail {

/// Looks through one tensor of the file at `path`. It must outlive neither argument.
class NanSearch {
 public:
  NanSearch(const StoredTensor& tensor, const std::string& path);

  /// False for a dtype that has no NaN.
  bool is_needed() const { return element_bits_ > 0; }
  /// The next of its bytes, which are whole elements.
  void add(std::string_view bytes);
  /// Throws Error if it has found NaN, or an infinity in a tensor that is named as a weight. Masks
  /// and running bounds have infinities in a sound run.
  void finish() const;

 private:
  const StoredTensor& tensor_;
  const std::string& path_;
  int element_bits_ = 0;
  bool allows_infinity_ = true;
  /// The bits of the largest element that is sound.
  std::uint64_t largest_ = 0;
  std::uint64_t found_ = 0;
};

/// A NanSearch of all of `tensor`, in bounded memory.
void require_no_nan(Reader& reader, const StoredTensor& tensor, const std::string& path);

}  // namespace derail
