#pragma once

// From what a run did to a script that makes it do the same under the plainest strategy.

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "sim/script/answer_plan.h"

namespace derail::sim {

/// A hold for each change of task. Nothing if that would take more than `most`.
std::optional<std::vector<Hold>> transcribe_order(std::span<const Point> points, std::size_t most);

/// Every answer and every fate but the plainest, and no holds.
Script transcribe_answers(const AnswerLog& log);

/// For each strike, a fault that names just that call.
std::vector<Fault> transcribe_strikes(std::span<const Point> points);

}  // namespace derail::sim
