#pragma once

// What may be asked of a form in which derail has merged the micro-batches of each update. The
// script knows nothing of that, so a difference counts only where it cannot come from the script's
// own numbers, from other samples, or from samples that interact.

#include <cstdint>
#include <optional>
#include <vector>

#include "props/tools/run/checks/whole_parameters.h"

namespace derail::props::job {

/// Whether the framework runs the loop, and makes the loader and the schedule from its settings.
bool framework_owns_loop(const WholeModel& job);

/// Whether its micro-batches are of one size, and as many as the framework means to weight rightly.
bool has_regular_window(const WholeModel& job, std::int64_t update);

/// Whether the forms must have the same learning rates, and as many updates.
bool must_share_schedule(const WholeModel& job, const WholeModel& merged);

/// Whether the job's gradient is `factor` times the merged form's only because its loss is a sum,
/// or is divided by a batch size of the script's own.
bool is_scale_of_own_sum(const WholeModel& job, const WholeModel& merged, double factor);

/// The weight of each of the update's backwards in `merged`, as a share of their mean. Nothing
/// unless that is their weighted sum, to within `most_residual` of its norm, and has them all.
std::optional<std::vector<double>> weights_of_backwards(const WholeModel& job, std::int64_t update,
                                                        const sim::job::Sketches& merged,
                                                        double most_residual);

}  // namespace derail::props::job
