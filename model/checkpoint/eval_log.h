#pragma once

// The eval file: one JSON object a line, as {"global_step": 10, "auc": 0.5}.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/checkpoint/checkpoint.h"
#include "model/env/storage.h"

namespace derail {

inline constexpr std::string_view kEvalFileName = "train_eval_result_v2.txt";
inline constexpr std::uint64_t kMaxEvalFileBytes = 256 << 20;

/// Names and values, in the order in which they are written.
using Metrics = std::vector<std::pair<std::string, double>>;

/// One metric of one whole record.
struct EvalResult {
  Step step = 0;
  /// NaN also stands for null.
  double value = 0;
  /// An index into EvalLog::metrics.
  std::uint32_t metric = 0;
  /// Where its record starts in the file.
  std::uint32_t offset = 0;
};

struct EvalLog {
  std::string path;
  std::string text;
  /// Every metric's name, in order of first use.
  std::vector<std::string> metrics;
  /// In the order of the file.
  std::vector<EvalResult> results;
  /// The numbers, from 1, of the first hundred lines that hold something unreadable.
  std::vector<std::size_t> torn_lines;
  /// If no record follows the last unreadable bytes: where they end.
  std::optional<std::uint64_t> final_tear_end;

  /// Whether the file still starts with what it held at `mark`.
  bool matches(const EvalMark& mark) const;
  /// Whether it ends in a tear that may be a write in progress, because none of `complete` was
  /// committed with that tear already there. Nothing may be deleted then.
  bool has_live_tear(std::span<const CheckpointInfo> complete) const;
};

/// Takes any bytes, in time linear in their number. `path` is for messages.
EvalLog parse_eval_log(std::string text, std::string path);

/// The eval file of `model_dir`; empty if there is none. Throws Error past kMaxEvalFileBytes.
EvalLog read_eval_log(Storage& storage, const std::string& model_dir);

/// One record with its newline, as Python's json module writes it.
std::string format_eval_line(Step step, const Metrics& metrics);

}  // namespace derail
