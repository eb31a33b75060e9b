#include "sim/storage/contents.h"

#include <algorithm>
#include <utility>

namespace derail::sim {
namespace {

class MemoryBlob final : public Blob {
 public:
  explicit MemoryBlob(std::string bytes) : bytes_(std::move(bytes)) {}
  void read(std::uint64_t offset, std::span<char> into) const override {
    bytes_.copy(into.data(), into.size(), offset);
  }

 private:
  std::string bytes_;
};

/// Calls `visit(extent, skip, length)` for each part of an extent inside the range.
template <typename Visit>
void visit_range(const std::vector<Extent>& extents, std::uint64_t offset, std::uint64_t length,
                 const Visit& visit) {
  for (const Extent& extent : extents) {
    if (length == 0) return;
    if (offset >= extent.length) {
      offset -= extent.length;
      continue;
    }
    const std::uint64_t taken = std::min(length, extent.length - offset);
    visit(extent, offset, taken);
    offset = 0;
    length -= taken;
  }
}

}  // namespace

Contents::Contents(std::string bytes) {
  const std::uint64_t length = bytes.size();
  append({std::make_shared<MemoryBlob>(std::move(bytes)), 0, length});
}

void Contents::append(Extent extent) {
  if (extent.length == 0) return;
  size_ += extent.length;
  if (!extent.blob) extent.offset = 0;
  if (!extents_.empty()) {
    Extent& last = extents_.back();
    if (last.blob == extent.blob && (!last.blob || last.offset + last.length == extent.offset)) {
      last.length += extent.length;
      return;
    }
  }
  extents_.push_back(std::move(extent));
}

Contents Contents::slice(std::uint64_t offset, std::uint64_t length) const {
  Contents part;
  visit_range(extents_, offset, length,
              [&](const Extent& extent, std::uint64_t skip, std::uint64_t taken) {
                part.append({extent.blob, extent.offset + skip, taken});
              });
  return part;
}

std::size_t Contents::read(std::uint64_t offset, std::span<char> into) const {
  std::size_t done = 0;
  visit_range(extents_, offset, into.size(),
              [&](const Extent& extent, std::uint64_t skip, std::uint64_t taken) {
                const std::span<char> part = into.subspan(done, taken);
                if (extent.blob) {
                  extent.blob->read(extent.offset + skip, part);
                } else {
                  std::ranges::fill(part, '\0');
                }
                done += taken;
              });
  return done;
}

std::string Contents::bytes() const {
  std::string all(size_, '\0');
  read(0, all);
  return all;
}

void Contents::write(std::uint64_t offset, const Contents& data) {
  if (data.size_ == 0) return;
  const std::uint64_t end = offset + data.size_;
  const Contents tail = end < size_ ? slice(end, size_ - end) : Contents();
  resize(offset);
  for (const Extent& extent : data.extents_) append(extent);
  for (const Extent& extent : tail.extents_) append(extent);
}

void Contents::resize(std::uint64_t size) {
  if (size < size_) {
    *this = slice(0, size);
  } else {
    append({nullptr, 0, size - size_});
  }
}

}  // namespace derail::sim
