#pragma once

// The eval file, in each style.

#include <string>

#include "props/suites/prune/workload.h"

namespace derail::props::prune {

inline constexpr std::string_view kEvalFile = "train_eval_result_v2.txt";

bool has_eval_file(EvalStyle style);
/// The result of `save`, which has a loss, and what ends it.
std::string eval_record(EvalStyle style, const Save& save);
std::string_view eval_separator(EvalStyle style);
/// Before the writer adds to it.
std::string first_eval_text(const Workload& workload);

}  // namespace derail::props::prune
