#include "props/tools/run/checks/resume_nproc/same_batch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/text/words.h"
#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/checks/resume_nproc/rest_of_epoch.h"
#include "props/tools/run/checks/same_as/merged.h"
#include "props/tools/run/checks/same_as/products.h"
#include "props/tools/run/checks/same_as/rounding.h"

namespace derail::props::job {
namespace {

constexpr std::string_view kScheduleLengthAdvice =
    "Count the schedule and the end of training in updates or in samples of all ranks, and not in "
    "one rank's batches.";
constexpr std::string_view kLossAdvice =
    "Divide the summed loss by the samples or tokens of the whole update. DDP and FSDP average "
    "over the ranks, so multiply by their number.";

std::size_t largest_of(const std::vector<GlobalBatch>& batches) {
  std::size_t largest = 0;
  for (const GlobalBatch& batch : batches) largest = std::max(largest, batch.rows.size());
  return largest;
}

class CourseComparer {
 public:
  CourseComparer(const sim::job::JobLog& uninterrupted, std::int64_t saved,
                 const sim::job::JobLog& restart)
      : uninterrupted_(uninterrupted.ranks),
        restart_(restart.ranks),
        expected_(global_batches(uninterrupted)),
        actual_(global_batches(restart)),
        saved_(saved),
        thrown_away_(restart.updates_thrown_away),
        traits_(traits_of(uninterrupted.ranks)) {
    traits_.merge(traits_of(restart.ranks));
  }

  CourseComparison compare() && {
    if (largest_of(expected_) != largest_of(actual_) || largest_of(actual_) == 0) {
      return {.obstacle = "the global batch changes with the number of ranks"};
    }
    if (has_other_length()) return std::move(result_);
    const std::int64_t updates = std::min(updates_seen(uninterrupted_.ranks()) - saved_,
                                          updates_seen(restart_.ranks()) - thrown_away_);
    for (std::int64_t update = 1; update <= updates && !result_.finding; ++update) {
      const WholeUpdate own = restart_.update(update + thrown_away_);
      const WholeUpdate theirs = uninterrupted_.update(saved_ + update);
      const bool has_same_rates = compare_rates(update, own, theirs);
      if (!result_.finding && result_.updates == update - 1 && are_on_course_) {
        compare_gradients(update, own, theirs);
      }
      if (are_on_course_ && !has_same_rates && result_.obstacle.empty()) {
        result_.obstacle = "the learning rate is scaled by the number of ranks";
      }
      are_on_course_ &= has_same_rates;
    }
    return std::move(result_);
  }

 private:
  void find(const Cause& cause, std::string text, std::string_view advice) {
    result_.finding = {.cause = &cause,
                       .text = "the global batch is the same, but " + std::move(text),
                       .advice = std::string(advice)};
  }

  bool has_other_length() {
    // Dropped micro-batches of another size may leave a short window in one job only.
    const auto is_odd = [&](const GlobalBatch& batch) {
      return batch.loader && batch.loader->facts.drops_last &&
             batch.rows.size() < largest_of(expected_);
    };
    const std::int64_t total = saved_ + std::ssize(actual_);
    if (total == std::ssize(expected_)) return false;
    if (std::ranges::any_of(expected_, is_odd) || std::ranges::any_of(actual_, is_odd)) {
      result_.obstacle = "the dropped end of an epoch changes with the number of ranks";
    } else {
      find(kLengthDiffers,
           fmt::format("training has {}, and the uninterrupted run {}", counted(total, "update"),
                       expected_.size()),
           kScheduleLengthAdvice);
    }
    return true;
  }

  /// Returns whether they are equal.
  bool compare_rates(std::int64_t update, const WholeUpdate& own, const WholeUpdate& theirs) {
    const double ranks = static_cast<double>(restart_.ranks().size()) /
                         static_cast<double>(uninterrupted_.ranks().size());
    for (const auto& [name, rate] : own.rates) {
      const auto twin = theirs.rates.find(name);
      if (twin == theirs.rates.end() || has_ratio(rate, twin->second, 1)) continue;
      if (!is_scaled_by_ranks(rate, twin->second, ranks)) {
        find(kRateDiffers,
             fmt::format("update {} has the learning rate {:g}, not {:g}   {}", saved_ + update,
                         rate, twin->second, own.place),
             kScheduleLengthAdvice);
      }
      return false;
    }
    return true;
  }

  bool have_same_samples(std::int64_t update) const {
    const GlobalBatch& own = actual_[update - 1];
    const GlobalBatch& theirs = expected_[saved_ + update - 1];
    return std::ranges::is_permutation(own.rows, theirs.rows) ||
           (std::ranges::count(own.indexes, "") == 0 &&
            std::ranges::is_permutation(own.indexes, theirs.indexes));
  }

  void compare_gradients(std::int64_t update, const WholeUpdate& own, const WholeUpdate& theirs) {
    const Products products(own.gradients, theirs.gradients);
    const double tolerance = gradient_tolerance(traits_, update == 1, largest_gap_);
    if (!have_same_samples(update)) {
      result_.obstacle = "the samples come in another order";
    } else if (products.parameters == 0 || !std::isfinite(products.gap())) {
      result_.obstacle = "the gradients cannot be matched, or are not finite";
    } else if (products.gap() > tolerance) {
      explain_gap(update, own, theirs, products, std::min(tolerance, products.gap() / 3));
    } else if (products.gap() <= kTooFarApart) {
      largest_gap_ = std::max(largest_gap_, products.gap());
      ++result_.updates;
    } else {
      result_.obstacle = "rounding has made the two runs drift apart";
    }
  }

  void explain_gap(std::int64_t update, const WholeUpdate& own, const WholeUpdate& theirs,
                   const Products& products, double most_residual) {
    result_.obstacle = why_forms_may_differ(traits_);
    if (!result_.obstacle.empty()) return;
    const std::string start =
        fmt::format("on the same samples, the gradient of update {} is", saved_ + update);
    if (products.is_only_scaled(most_residual)) {
      return find(kOptimizerDiffers,
                  fmt::format("{} {:.3g} times the uninterrupted run's   {}", start,
                              products.factor(), own.place),
                  kLossAdvice);
    }
    // Then the job with the smaller micro-batches only weights them differently.
    if (weights_of_backwards(restart_, update + thrown_away_, theirs.gradients, most_residual) ||
        weights_of_backwards(uninterrupted_, saved_ + update, own.gradients, most_residual)) {
      return find(
          kOptimizerDiffers,
          fmt::format("{} {:.3g}% away from the uninterrupted run's, as the samples count with "
                      "other weights   {}",
                      start, 100 * products.gap(), own.place),
          kLossAdvice);
    }
    result_.obstacle = "the samples of a micro-batch may interact, as in a contrastive loss";
  }

  const WholeModel uninterrupted_, restart_;
  const std::vector<GlobalBatch> expected_, actual_;
  const std::int64_t saved_, thrown_away_;
  std::set<std::string> traits_;
  CourseComparison result_;
  double largest_gap_ = 0;
  bool are_on_course_ = true;
};

}  // namespace

CourseComparison compare_course(const sim::job::JobLog& uninterrupted, std::int64_t saved,
                                const sim::job::JobLog& restart) {
  return CourseComparer(uninterrupted, saved, restart).compare();
}

}  // namespace derail::props::job
