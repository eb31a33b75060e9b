#pragma once

// Where each element of each parameter lies.
//
// The parameters of a *group* lie end to end in one flat space. That space is cut into *buckets*,
// and each bucket into one equal *slot* for each rank. A bucket is what one collective moves, and a
// rank's shard is its slot of every bucket. So both a reduce-scatter and an all-gather work in
// place.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "model/zero/config/config.h"

namespace derail {

/// Elements [first, first + size) of a parameter, which lie at `offset` in a bucket.
struct Span {
  std::size_t parameter = 0;
  std::int64_t first = 0;
  std::int64_t size = 0;
  std::int64_t offset = 0;
};

/// Elements [offset, offset + size) of a bucket.
struct Extent {
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

struct Bucket {
  std::size_t index = 0;
  std::size_t group = 0;
  /// In the group's flat space.
  std::int64_t start = 0;
  /// A multiple of the world size.
  std::int64_t size = 0;
  /// By offset. What they leave out is padding, which holds zeros.
  std::vector<Span> spans;
  /// This rank's slot.
  Extent own;
  /// What this rank has optimizer state for: its slot, or at stage 0 everything.
  Extent kept;
  /// The purposes of its collectives.
  std::string reduce_purpose;
  std::string gather_purpose;
};

/// Indices [begin, end) of buckets.
struct BucketRange {
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct Group {
  bool trainable = true;
  /// Whole on every rank at all times. Otherwise it is a *layer*, which stage 3 gathers for use.
  bool resident = true;
  std::int64_t size = 0;
  std::vector<std::size_t> parameters;
  BucketRange buckets;
};

struct Placement {
  std::size_t group = 0;
  std::int64_t start = 0;
  /// Empty for a parameter with no elements.
  BucketRange buckets;
};

struct Layout {
  std::vector<Group> groups;
  std::vector<Bucket> buckets;
  /// One for each parameter.
  std::vector<Placement> placements;

  std::span<const Bucket> buckets_in(BucketRange range) const {
    return std::span(buckets).subspan(range.begin, range.end - range.begin);
  }
  const Group& group_of(const Bucket& bucket) const { return groups[bucket.group]; }
};

struct ParameterOutline {
  /// The path of the module that registered it.
  std::string module;
  std::int64_t size = 0;
  bool trainable = true;
};

/// Ranks differ only in Bucket::own and Bucket::kept. A bucket is no larger than either bucket size
/// of the config, or than the world size if that is more.
Layout plan_layout(std::span<const ParameterOutline> parameters, const EngineConfig& config,
                   int rank, int world_size);

Extent slot_of(const Bucket& bucket, int rank, int world_size);

/// The bucket's spans, cut to `extent`.
std::vector<Span> spans_within(const Bucket& bucket, Extent extent);

/// The trainable buckets, in the order in which backward completes them if the module uses its
/// parameters in the order in which it registered them.
std::vector<std::size_t> expected_reduce_order(const Layout& layout);

}  // namespace derail
