#include "model/zero/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace derail {
namespace {

// A parameter that gives each peer a message of this many elements gains nothing from company. In
// buckets of its own, its gradient is sent from where autograd left it.
constexpr std::int64_t kLargeSlot = std::int64_t{1} << 17;
// Matrix kernels choose their path, and so their rounding, by the alignment of their operands. So a
// parameter starts on a cache line, as in memory of its own, unless it is too small to fill one.
constexpr std::int64_t kAlignment = 32;
constexpr std::int64_t kSmallestAligned = 16;

std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

class Planner {
 public:
  Planner(std::span<const ParameterOutline> parameters, const EngineConfig& config, int rank,
          int world_size)
      : parameters_(parameters), config_(config), rank_(rank), world_size_(world_size) {
    const std::int64_t limit = std::min(config.reduce_bucket_size, config.allgather_bucket_size);
    capacity_ = std::max<std::int64_t>(limit / world_size, 1) * world_size;
  }

  Layout plan() && {
    layout_.placements.resize(parameters_.size());
    form_groups();
    for (std::size_t group = 0; group < layout_.groups.size(); ++group) fill_group(group);
    return std::move(layout_);
  }

 private:
  bool is_large(std::size_t parameter) const {
    return parameters_[parameter].size / world_size_ >= kLargeSlot;
  }

  void form_groups() {
    // The latest group of each kind, by [resident][trainable].
    std::optional<std::size_t> latest[2][2];
    for (std::size_t index = 0; index < parameters_.size(); ++index) {
      const ParameterOutline& parameter = parameters_[index];
      const bool resident =
          config_.stage < 3 || parameter.size <= config_.stage3_param_persistence_threshold;
      std::optional<std::size_t>& group = latest[resident ? 1 : 0][parameter.trainable ? 1 : 0];
      if (!group || (!resident && starts_layer(index, layout_.groups[*group]))) {
        group = layout_.groups.size();
        layout_.groups.push_back({.trainable = parameter.trainable, .resident = resident});
      }
      layout_.groups[*group].parameters.push_back(index);
    }
  }

  bool starts_layer(std::size_t parameter, const Group& latest) const {
    return is_large(parameter) ||
           parameters_[parameter].module != parameters_[latest.parameters.back()].module;
  }

  void fill_group(std::size_t index) {
    Group& group = layout_.groups[index];
    group.buckets.begin = layout_.buckets.size();
    end_ = 0;
    for (const std::size_t parameter : group.parameters) {
      if (!is_large(parameter)) continue;
      place(parameter, index);
      close_bucket();
    }
    for (const std::size_t parameter : group.parameters) {
      if (!is_large(parameter)) place(parameter, index);
    }
    close_bucket();
    group.buckets.end = layout_.buckets.size();
    group.size = end_;
  }

  void place(std::size_t parameter, std::size_t group) {
    const std::int64_t size = parameters_[parameter].size;
    if (size >= kSmallestAligned) end_ = round_up(end_, kAlignment);
    Placement& placement = layout_.placements[parameter];
    placement = {.group = group, .start = end_};
    for (std::int64_t first = 0; first < size;) {
      if (open_ && end_ - open_->start >= capacity_) close_bucket();
      if (!open_) open_ = Bucket{.index = layout_.buckets.size(), .group = group, .start = end_};
      const std::int64_t offset = end_ - open_->start;
      const std::int64_t count = std::min(size - first, capacity_ - offset);
      open_->spans.push_back({parameter, first, count, offset});
      if (first == 0) placement.buckets.begin = open_->index;
      placement.buckets.end = open_->index + 1;
      first += count;
      end_ += count;
    }
  }

  void close_bucket() {
    if (!open_) return;
    Bucket& bucket = *open_;
    bucket.size = round_up(bucket.spans.back().offset + bucket.spans.back().size, world_size_);
    bucket.own = slot_of(bucket, rank_, world_size_);
    bucket.kept = config_.stage == 0 ? Extent{0, bucket.size} : bucket.own;
    bucket.reduce_purpose = fmt::format("reduce bucket {}", bucket.index);
    bucket.gather_purpose = fmt::format("gather bucket {}", bucket.index);
    end_ = std::max(end_, bucket.start + bucket.size);
    layout_.buckets.push_back(std::move(bucket));
    open_.reset();
  }

  std::span<const ParameterOutline> parameters_;
  const EngineConfig& config_;
  int rank_;
  int world_size_;
  std::int64_t capacity_;
  Layout layout_;
  std::optional<Bucket> open_;
  // Of the group that is being filled.
  std::int64_t end_ = 0;
};

}  // namespace

Layout plan_layout(std::span<const ParameterOutline> parameters, const EngineConfig& config,
                   int rank, int world_size) {
  return Planner(parameters, config, rank, world_size).plan();
}

Extent slot_of(const Bucket& bucket, int rank, int world_size) {
  const std::int64_t size = bucket.size / world_size;
  return {rank * size, size};
}

std::vector<Span> spans_within(const Bucket& bucket, Extent extent) {
  std::vector<Span> result;
  for (const Span& span : bucket.spans) {
    const std::int64_t begin = std::max(span.offset, extent.offset);
    const std::int64_t end = std::min(span.offset + span.size, extent.offset + extent.size);
    if (begin < end) {
      result.push_back({span.parameter, span.first + begin - span.offset, end - begin, begin});
    }
  }
  return result;
}

std::vector<std::size_t> expected_reduce_order(const Layout& layout) {
  std::vector<std::size_t> order;
  for (const Bucket& bucket : layout.buckets) {
    if (layout.group_of(bucket).trainable) order.push_back(bucket.index);
  }
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t bucket) {
    return layout.buckets[bucket].spans.front().parameter;
  });
  return order;
}

}  // namespace derail
