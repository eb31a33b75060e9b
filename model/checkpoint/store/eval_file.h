#pragma once

// The eval file on storage. eval_log.h has what its bytes mean.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/checkpoint/eval_log.h"
#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

/// Of the last bytes of `text`. 0 if it is empty.
std::uint64_t tail_checksum(std::string_view text);

/// Empty if there is no such file.
std::string read_eval_text(Storage& storage, const std::string& path);

/// The length and tail of the file as it is now.
EvalMark mark_eval_file(RetryingStorage& handle, const std::string& model_dir);

/// Adds whole lines, durably, starting on a line of their own.
void append_eval_lines(RetryingStorage& handle, const std::string& model_dir,
                       std::string_view lines);

/// The records of `log` that still count for `complete`, as lines that change nothing if they are
/// appended to it.
std::string restate_results(const EvalLog& log, std::span<const CheckpointInfo> complete);

}  // namespace derail
