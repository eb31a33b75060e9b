#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace derail::sim {

/// Bytes that never change, in memory or elsewhere. Derive from it to keep them in a real file.
class Blob {
 public:
  virtual ~Blob() = default;
  /// Fills all of `into`.
  virtual void read(std::uint64_t offset, std::span<char> into) const = 0;
};

/// A stretch of a blob, or of zeros if `blob` is null.
struct Extent {
  std::shared_ptr<const Blob> blob;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;

  bool operator==(const Extent&) const = default;
};

/// The bytes of a file, as references: copying and slicing never touch the bytes themselves.
class Contents {
 public:
  Contents() = default;
  explicit Contents(Extent extent) { append(std::move(extent)); }
  /// Holds `bytes` in memory.
  explicit Contents(std::string bytes);

  std::uint64_t size() const { return size_; }
  /// In order, none empty, and with neighbouring stretches of one blob joined.
  const std::vector<Extent>& extents() const { return extents_; }
  /// Cut short at the end of the file.
  Contents slice(std::uint64_t offset, std::uint64_t length) const;
  /// Returns less than `into.size()` only at the end of the file.
  std::size_t read(std::uint64_t offset, std::span<char> into) const;
  std::string bytes() const;

  /// A gap between the end and `offset` becomes zeros.
  void write(std::uint64_t offset, const Contents& data);
  void resize(std::uint64_t size);

  /// The same extents, which implies the same bytes.
  bool operator==(const Contents&) const = default;

 private:
  void append(Extent extent);

  std::vector<Extent> extents_;
  std::uint64_t size_ = 0;
};

}  // namespace derail::sim
