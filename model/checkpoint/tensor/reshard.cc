#include "model/checkpoint/tensor/reshard.h"

#include <algorithm>
#include <map>

#include "model/checkpoint/tensor/shard.h"
#include "model/env/probe.h"

namespace derail {
namespace {

/// A target, and the stored pieces that make it up.
struct Fill {
  /// The target's range, under the saved index of its parameter.
  StoredPiece wanted;
  at::Tensor values;
  /// How many shards hold each element; more than one are summed.
  int times = 1;
  /// Whether only the shard of this rank's number counts.
  bool own = false;
  double factor = 1;
  std::vector<StoredPiece> parts;

  bool is_copy() const { return times == 1 && factor == 1; }
  at::Tensor slice(const StoredPiece& part) const {
    return values.narrow(0, part.first - wanted.first, part.count);
  }
};

std::vector<Fill> fills_of(const StateSummary& saved, const RestoreTargets& targets,
                           const std::vector<std::optional<std::size_t>>& sources) {
  std::vector<Fill> fills;
  for (const Piece& piece : targets.pieces) {
    const auto source = sources[piece.parameter];
    if (!source) continue;
    Fill fill{{*source, piece.kind, piece.first, piece.values.numel()}, piece.values};
    if (piece.kind == StateKind::gradient) {
      fill.own = targets.own_gradients;
      fill.times = saved.gradients_are_local && !fill.own ? saved.world_size : 1;
      fill.factor = targets.gradient_factor;
    }
    fills.push_back(std::move(fill));
  }
  return fills;
}

void find_parts(CheckpointReader& reader, const StateSummary& saved, int rank,
                std::vector<Fill>& fills) {
  std::map<std::pair<std::size_t, StateKind>, std::vector<Fill*>> wanting;
  std::int64_t missing = 0;
  for (Fill& fill : fills) {
    wanting[{fill.wanted.parameter, fill.wanted.kind}].push_back(&fill);
    missing += fill.wanted.count * fill.times;
  }
  for (int i = 0; i < saved.world_size && missing > 0; ++i) {
    const int source = (rank + i) % saved.world_size;
    for (const StoredPiece& piece : read_shard_index(reader, saved, source).pieces) {
      for (Fill* fill : wanting[{piece.parameter, piece.kind}]) {
        const StoredPiece part = piece.clipped(fill->wanted.first, fill->wanted.end());
        if (part.count <= 0 || (fill->own && source != rank)) continue;
        fill->parts.push_back(part);
        missing -= part.count;
      }
    }
  }
  for (Fill& fill : fills) require_cover(fill.parts, fill.wanted, fill.times, reader, saved);
}

struct Transfer {
  StoredPiece from;
  at::Tensor to;
  bool adds = false;
};

void read_into(CheckpointReader& reader, const StoredPiece& piece, const at::Tensor& host) {
  reader.read(shard_file(piece.rank), piece.offset,
              {static_cast<char*>(host.data_ptr()), host.nbytes()});
}

/// In the order of the files, so that each block is read once and sums are in rank order.
void carry_out(CheckpointReader& reader, std::vector<Transfer>& transfers) {
  std::ranges::sort(transfers, {},
                    [](const Transfer& one) { return std::pair(one.from.rank, one.from.offset); });
  for (const auto& [from, to, adds] : transfers) {
    if (!adds && to.is_cpu() && to.scalar_type() == scalar_type(from.dtype)) {
      read_into(reader, from, to);
      continue;
    }
    const auto step = kStagingBytes / element_bytes(from.dtype);
    for (std::int64_t first = from.first; first < from.end(); first += step) {
      const StoredPiece part = from.clipped(first, first + step);
      const at::Tensor staged = host_tensor({part.count}, scalar_type(part.dtype), to);
      read_into(reader, part, staged);
      const at::Tensor target = to.narrow(0, first - from.first, part.count);
      adds ? target.add_(staged) : target.copy_(staged);
    }
  }
}

void copy_pieces(CheckpointReader& reader, const std::vector<Fill>& fills) {
  std::vector<Transfer> transfers;
  for (const Fill& fill : fills) {
    if (!fill.is_copy()) continue;
    for (const StoredPiece& part : fill.parts) transfers.push_back({part, fill.slice(part)});
  }
  carry_out(reader, transfers);
}

/// Sums in fp64 and rounds once, a bounded batch of elements at a time.
class Summer {
 public:
  explicit Summer(CheckpointReader& reader) : reader_(reader) {}

  void add(const Fill& fill) {
    for (std::int64_t first = fill.wanted.first; first < fill.wanted.end();) {
      const StoredPiece range = fill.wanted.clipped(first, first + kBatchElements - elements_);
      const at::Tensor sum = host_tensor({range.count}, at::kDouble, fill.values).zero_();
      for (const StoredPiece& piece : fill.parts) {
        const StoredPiece part = piece.clipped(first, range.end());
        if (part.count <= 0) continue;
        transfers_.push_back({part, sum.narrow(0, part.first - first, part.count), true});
      }
      results_.push_back({sum, fill.slice(range), fill.factor});
      elements_ += range.count;
      if (elements_ == kBatchElements) flush();
      first = range.end();
    }
  }

  void flush() {
    carry_out(reader_, transfers_);
    for (const auto& [sum, target, factor] : results_) target.copy_(sum.mul_(factor));
    transfers_.clear();
    results_.clear();
    elements_ = 0;
  }

 private:
  static constexpr std::int64_t kBatchElements = kStagingBytes / sizeof(double);

  struct Result {
    at::Tensor sum;
    at::Tensor target;
    double factor = 1;
  };

  CheckpointReader& reader_;
  std::vector<Transfer> transfers_;
  std::vector<Result> results_;
  std::int64_t elements_ = 0;
};

}  // namespace

void fill_pieces(CheckpointReader& reader, const StateSummary& saved, int rank,
                 const RestoreTargets& targets,
                 const std::vector<std::optional<std::size_t>>& sources) {
  std::vector<Fill> fills = fills_of(saved, targets, sources);
  find_parts(reader, saved, rank, fills);
  copy_pieces(reader, fills);
  Summer summer(reader);
  for (const Fill& fill : fills) {
    if (fill.is_copy()) continue;
    probe<"restore: an open window is summed or rescaled">();
    summer.add(fill);
  }
  summer.flush();
}

}  // namespace derail
