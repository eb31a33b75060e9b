#include "props/tools/run/checks/same_as/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "model/text/words.h"
#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/checks/same_as/merged.h"
#include "props/tools/run/checks/same_as/products.h"
#include "props/tools/run/checks/same_as/rounding.h"

namespace derail::props::job {
namespace {

constexpr double kLargestOwnTolerance = 0.3;
constexpr double kSameDirection = 1e-5;
/// One form may round its first weights to half precision.
constexpr double kSameStart = 1e-2;
constexpr std::size_t kMostGroupsShown = 4;

constexpr std::string_view kScaleAdvice =
    "Look for a division by the micro-batches or the ranks that is made twice, or not at all: DDP "
    "and FSDP average over the ranks, and a framework may divide by its accumulation steps.";
constexpr std::string_view kLayoutAdvice =
    "Only some parameters differ. Sum the gradient of a parameter over the ranks that each see a "
    "part of its input, and over no others.";
constexpr std::string_view kScheduleAdvice =
    "Step the scheduler once for each update, and compute the number of updates from the global "
    "batch.";
constexpr std::string_view kSamplesAdvice =
    "Give both forms the same samples in each update: one order, from one seed, for any number of "
    "ranks.";

sim::job::Sketches start_of(const WholeModel& model) {
  sim::job::Sketches weights;
  for (const WholeParameter& each : model.parameters()) weights[each.name] = each.first;
  return weights;
}

/// Ranks that split a model have the same samples, or none.
std::set<std::string> samples_of(const RankLogs& ranks, std::int64_t update) {
  std::set<std::string> samples;
  for (const RankLog& rank : ranks) {
    for (const auto& step : rank.steps) {
      if (step.update == update) samples.insert(step.samples.begin(), step.samples.end());
    }
  }
  return samples;
}

std::string lines_of(const std::vector<DifferingGroup>& groups) {
  std::string text;
  for (const DifferingGroup& group : groups | std::views::take(kMostGroupsShown)) {
    text += group.factor != 0 ? fmt::format("\n    {}: {:.3g} times the other form's",
                                            some_names(group.names), group.factor)
                              : fmt::format("\n    {}: up to {:.3g}% away, in another direction",
                                            some_names(group.names), 100 * group.largest_gap);
  }
  return text;
}

class FormComparer {
 public:
  FormComparer(const WholeModel& job, const WholeModel& other, const FormOrigin& origin)
      : job_(job), other_(other), origin_(origin), traits_(traits_of(job.ranks())) {
    traits_.merge(traits_of(other.ranks()));
  }

  FormComparison compare() && {
    if (is_merged() && accumulates_too_little()) return std::move(result_);
    const std::int64_t updates = std::min(updates_seen(job_.ranks()), updates_seen(other_.ranks()));
    bool goes_on = true;
    while (goes_on && result_.updates < updates) goes_on = compare_update(result_.updates + 1);
    if (goes_on && judges_schedule() && !lengths().empty()) {
      find(lengths() + "the updates that both make are the same", kScheduleAdvice);
    }
    // Batches that part later, as at the padded end of an epoch, only end the comparison.
    if (result_.finding || (is_merged() && result_.updates > 0)) result_.obstacle.clear();
    if (!result_.finding && result_.updates == 0 && result_.obstacle.empty()) {
      result_.obstacle = "the first update has an inf or NaN";
    }
    return std::move(result_);
  }

 private:
  bool is_merged() const { return origin_.merged > 1; }
  bool judges_schedule() const { return !is_merged() || must_share_schedule(job_, other_); }

  std::string lengths() const {
    const std::int64_t own = job_.ranks()[0].updates();
    const std::int64_t theirs = other_.ranks()[0].updates();
    return own == theirs ? ""
                         : fmt::format("the job makes {}, and its other form {}\n",
                                       counted(own, "update"), theirs);
  }

  void find(std::string text, std::string_view advice) {
    result_.finding = {
        .cause = &kUpdateDiffers, .text = std::move(text), .advice = std::string(advice)};
  }
  /// These two return false, for the end of the comparison.
  bool differs(const WholeUpdate& own, const std::string& how, std::string_view advice) {
    find(fmt::format("{}update {} differs between the two forms of the job   {}\n{}",
                     judges_schedule() ? lengths() : "", result_.updates + 1, own.place, how),
         advice);
    return false;
  }
  bool cannot_compare(std::string why) {
    result_.obstacle = std::move(why);
    return false;
  }

  bool accumulates_too_little() {
    const RankLog& rank = job_.ranks()[0];
    const auto has_one = [](const auto& step) { return step.micro_batches <= 1; };
    if (rank.setup.accumulation < 2 || !std::ranges::all_of(rank.steps, has_one) ||
        rank.updates() <= other_.ranks()[0].updates()) {
      return false;
    }
    find(fmt::format("{}it is set to accumulate {} micro-batches, but steps after each   {}",
                     lengths(), rank.setup.accumulation, rank.steps[0].place.line),
         "Step the optimizer only after the last micro-batch of an update.");
    return true;
  }

  /// Returns whether the next can be compared too.
  bool compare_update(std::int64_t update) {
    if (is_merged() && !has_regular_window(job_, update)) {
      return cannot_compare(
          "its first update has another number of micro-batches than its settings say");
    }
    const WholeUpdate own = job_.update(update);
    const WholeUpdate theirs = other_.update(update);
    const Products products(own.gradients, theirs.gradients);
    if (products.parameters == 0) return cannot_compare("their optimizers hold different tensors");
    if (!std::isfinite(products.gap())) return false;
    const double tolerance = gradient_tolerance(traits_, update == 1, largest_gap_);
    // A small parameter's gradient may be wrong without showing in the whole.
    const auto has_wrong_parameter = [&] {
      const double own_tolerance = std::min(kSuddenGrowth * tolerance, kLargestOwnTolerance);
      return !differing_parameters(own.gradients, theirs.gradients, own_tolerance, tolerance)
                  .empty();
    };
    if (products.gap() > tolerance || (update == 1 && !is_merged() && has_wrong_parameter())) {
      return explain_gap(own, theirs, products, tolerance);
    }
    const bool has_same_rates = compare_rates(own, theirs);
    if (result_.finding || products.gap() > kTooFarApart) return false;
    largest_gap_ = std::max(largest_gap_, products.gap());
    ++result_.updates;
    return has_same_rates;
  }

  bool explain_gap(const WholeUpdate& own, const WholeUpdate& theirs, const Products& products,
                   double tolerance) {
    // Randomness turns a gradient, and does not only scale it.
    const std::string excuse = why_forms_may_differ(traits_);
    if (!excuse.empty() && !products.is_only_scaled(kSameDirection)) return cannot_compare(excuse);
    const auto groups = differing_parameters(own.gradients, theirs.gradients, tolerance, tolerance);
    if (products.gap() > tolerance &&
        products.is_only_scaled(std::min(tolerance, products.gap() / 3))) {
      if (is_merged() && is_scale_of_own_sum(job_, other_, products.factor())) {
        return cannot_compare("its loss grows with the size of a micro-batch, as a sum does");
      }
      return differs(own,
                     fmt::format("its gradient is {:.3g} times the other form's, in the same "
                                 "direction{}",
                                 products.factor(), lines_of(groups)),
                     kScaleAdvice);
    }
    const std::string gap = fmt::format("its gradient is {:.3g}% away from the other form's{}\n",
                                        100 * products.gap(), lines_of(groups));
    const std::int64_t update = result_.updates + 1;
    if (is_merged()) {
      const auto weights = weights_of_backwards(job_, update, theirs.gradients,
                                                std::min(tolerance, products.gap() / 3));
      if (!weights) {
        return cannot_compare(
            "one larger batch gives no weighted sum of its micro-batches' gradients: it has other "
            "samples, or they interact, as in a contrastive loss");
      }
      const auto [least, most] = std::ranges::minmax(*weights);
      return differs(own,
                     fmt::format("{}both forms give it the same samples, but in one batch the "
                                 "micro-batches count from {:.2g} to {:.2g} times as much",
                                 gap, least, most),
                     kUpdateDiffers.advice);
    }
    const auto samples = samples_of(job_.ranks(), update);
    const auto others = samples_of(other_.ranks(), update);
    if (samples == others) {
      std::size_t count = 0;
      for (const DifferingGroup& group : groups) count += group.names.size();
      const bool is_partial =
          count < products.parameters / 2 || (groups.size() > 1 && groups.back().factor != 0);
      return differs(own, gap + "both forms give it the same samples",
                     is_partial ? kLayoutAdvice : kUpdateDiffers.advice);
    }
    if (origin_.has_new_weights) {
      return cannot_compare("the two forms start from different weights and data; seed both");
    }
    return differs(own, gap + "the forms give it other samples, or pad them differently",
                   kSamplesAdvice);
  }

  bool compare_rates(const WholeUpdate& own, const WholeUpdate& theirs) {
    const double ranks =
        static_cast<double>(job_.ranks().size()) / static_cast<double>(other_.ranks().size());
    for (const auto& [name, rate] : own.rates) {
      const auto twin = theirs.rates.find(name);
      if (twin == theirs.rates.end() || has_ratio(rate, twin->second, 1)) continue;
      const bool is_scaled = !has_trained_ && is_scaled_by_ranks(rate, twin->second, ranks);
      if (is_scaled || !judges_schedule()) return false;
      return differs(
          own,
          fmt::format("its learning rate is {:g}, and the other form's {:g}", rate, twin->second),
          kScheduleAdvice);
    }
    has_trained_ |=
        std::ranges::any_of(own.rates, [](const auto& each) { return each.second > 0; });
    return true;
  }

  const WholeModel& job_;
  const WholeModel& other_;
  const FormOrigin& origin_;
  std::set<std::string> traits_;
  FormComparison result_;
  double largest_gap_ = 0;
  /// Whether both have made an update at the same rate, above 0.
  bool has_trained_ = false;
};

}  // namespace

std::map<std::string, double> weights_to_replace(const WholeModel& job, const WholeModel& other) {
  const sim::job::Sketches theirs = start_of(other);
  std::map<std::string, double> sizes;
  for (const WholeParameter& each : job.parameters()) {
    const auto twin = theirs.find(each.name);
    // Otherwise one name may stand for different things.
    if (each.has_namesake || twin == theirs.end() || twin->second.size != each.first.size)
      return {};
    if (gap_between(each.first, twin->second) > kSameStart) {
      sizes[each.name] = std::max(each.first.typical_element(), twin->second.typical_element());
    }
  }
  return theirs.size() == job.parameters().size() ? sizes : decltype(sizes)();
}

std::string why_batches_matter(const WholeModel& job) {
  const std::set<std::string> traits = traits_of(job.ranks());
  return traits.contains("batch statistics") ? why_forms_may_differ(traits) : "";
}

FormComparison compare_forms(const WholeModel& job, const WholeModel& other,
                             const FormOrigin& origin) {
  if (updates_seen(other.ranks()) == 0) return {.obstacle = "the other form makes no update"};
  const Products start(start_of(job), start_of(other));
  if (start.parameters == 0) return {.obstacle = "the two forms have no parameter in common"};
  if (start.gap() > kSameStart) {
    return {.obstacle =
                "the two forms start from different weights, and their parameters differ in names "
                "or sizes; seed the model"};
  }
  return FormComparer(job, other, origin).compare();
}

}  // namespace derail::props::job
