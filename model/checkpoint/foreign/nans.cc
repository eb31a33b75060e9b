#include "model/checkpoint/foreign/nans.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "model/checkpoint/format/shard_index.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

struct FloatFormat {
  std::string_view dtype;
  int bits;
  /// All that is larger, sign aside, is NaN.
  std::uint64_t largest;
  bool largest_is_infinity = true;
};

constexpr FloatFormat kFloatFormats[] = {{"F64", 64, 0x7ff0'0000'0000'0000},
                                         {"F32", 32, 0x7f80'0000},
                                         {"BF16", 16, 0x7f80},
                                         {"F16", 16, 0x7c00},
                                         {"F8_E5M2", 8, 0x7c},
                                         {"F8_E4M3", 8, 0x7e, false}};

/// ZeRO-3 pads its partitions with memory that it never sets, so a sound file may have a few.
constexpr std::uint64_t kElementsPerPadding = 100;

}  // namespace

NanSearch::NanSearch(const StoredTensor& tensor, const std::string& path)
    : tensor_(tensor), path_(path) {
  const auto* format = std::ranges::find(kFloatFormats, tensor.dtype, &FloatFormat::dtype);
  if (format == std::end(kFloatFormats)) return;
  element_bits_ = format->bits;
  const bool is_weight = tensor.name.ends_with("weight") || tensor.name.starts_with("weights/");
  allows_infinity_ = !is_weight || !format->largest_is_infinity;
  largest_ = allows_infinity_ ? format->largest : format->largest - 1;
}

void NanSearch::add(std::string_view bytes) {
  if (!is_needed()) return;
  // Eight bytes at a time. The sum carries into an element's sign bit just if it is too large.
  const std::uint64_t each = ~std::uint64_t{0} / (~std::uint64_t{0} >> (64 - element_bits_));
  const std::uint64_t signs = each << (element_bits_ - 1);
  const std::uint64_t room = ~signs - each * largest_;
  const auto count = [&](const char* start, std::size_t size) {
    std::uint64_t word = 0;
    std::memcpy(&word, start, size);
    if (const std::uint64_t marks = ((word & ~signs) + room) & signs)
      found_ += std::popcount(marks);
  };
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) count(bytes.data(), 8);
  if (!bytes.empty()) count(bytes.data(), bytes.size());
}

void NanSearch::finish() const {
  if (found_ == 0) return;
  const std::uint64_t elements = tensor_.size_bytes / (element_bits_ / 8);
  const bool is_padded = path_.ends_with("_optim_states.pt") || path_.ends_with(".tensor.swp");
  if (is_padded && found_ <= elements / kElementsPerPadding) return;
  throw Error(fmt::format("{}: tensor \"{}\" has NaN{} in {} of {}, so training may have diverged",
                          path_, shortened(tensor_.name), allows_infinity_ ? "" : " or infinity",
                          found_, counted(elements, "element")));
}

void require_no_nan(Reader& reader, const StoredTensor& tensor, const std::string& path) {
  NanSearch search(tensor, path);
  if (!search.is_needed()) return;
  std::string buffer;
  for (std::uint64_t done = 0; done < tensor.size_bytes; done += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(kStagingBytes, tensor.size_bytes - done));
    if (read_fully(reader, tensor.offset + done, buffer) != buffer.size()) {
      throw Error(path + ": it shrank while it was read");
    }
    search.add(buffer);
  }
  search.finish();
}

}  // namespace derail
