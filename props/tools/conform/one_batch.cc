#include "props/tools/conform/one_batch.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "model/env/error.h"

namespace derail::props::conform {
namespace {

using Weights = std::vector<std::vector<double>>;

std::vector<ExpectedUpdate> updates_of(const Loop& loop) {
  return predict(loop.ops, loop.rules()).updates;
}

double length_of(const std::vector<double>& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

const Weights& weights_after(const Trained& trained, std::size_t op) {
  const auto reading = trained.weights.find(op);
  if (reading == trained.weights.end()) {
    throw UsageError("the driver's reply to train: a step has no reading.");
  }
  return reading->second;
}

double largest_share(const Weights& actual, const Weights& expected) {
  const auto size = [](const std::vector<double>& parameter) { return parameter.size(); };
  if (!std::ranges::equal(actual, expected, {}, size, size)) {
    throw UsageError("the driver's reply to train: the parameters' sizes have changed.");
  }
  double largest = 0;
  for (std::size_t index = 0; index < actual.size(); ++index) {
    std::vector<double> error(actual[index].size());
    std::ranges::transform(actual[index], expected[index], error.begin(), std::minus());
    const double off = length_of(error);
    if (!std::isfinite(off)) return kNotFinite;
    // A parameter that moves when it should not is off by all of its move.
    const double move = length_of(expected[index]);
    if (off > 0) largest = std::max(largest, move > 0 ? off / move : 1);
  }
  return largest;
}

}  // namespace

Training in_micro_batches(const Loop& loop) {
  const std::vector<ExpectedUpdate> updates = updates_of(loop);
  Training training{.loop = loop};
  for (std::size_t batch = 0; batch < count_ops(loop.ops, OpKind::backward); ++batch) {
    training.batches.push_back({static_cast<int>(updates.size() + batch), {0}});
  }
  for (int window = 0; window < std::ssize(updates); ++window) {
    int sample = 0;
    for (const int batch : updates[window].micro_batches) {
      training.batches.at(batch) = {window, {sample++}};
    }
  }
  return training;
}

Training in_whole_batches(const Loop& loop) {
  Training training{.loop = {.gas = 1, .managed = loop.managed}};
  for (const ExpectedUpdate& update : updates_of(loop)) {
    Batch batch{.window = static_cast<int>(training.batches.size()),
                .samples = std::vector<int>(update.micro_batches.size())};
    std::iota(batch.samples.begin(), batch.samples.end(), 0);
    training.batches.push_back(std::move(batch));
    training.loop.ops.insert(training.loop.ops.end(), {{OpKind::backward}, {OpKind::step}});
  }
  return training;
}

Trained read_trained(const std::vector<JsonView>& replies, const Loop& loop) {
  Trained trained{.outcome = read_ending(replies, loop)};
  for (const JsonView& reply : replies) {
    for (const JsonView& reading : reply["readings"].items()) {
      Weights& weights = trained.weights[reading["op"].integer(0, std::ssize(loop.ops) - 1)];
      for (const JsonView& parameter : reading["weights"].items()) {
        std::vector<double>& elements = weights.emplace_back();
        for (const JsonView& element : parameter.items()) {
          elements.push_back(element.json().is_null() ? kNotFinite : element.number());
        }
      }
    }
  }
  return trained;
}

std::optional<Outcome> unfit_as_reference(const Loop& loop, const Trained& whole) {
  constexpr Outcome::Ending kRefused = Outcome::Ending::refused;
  if (whole.outcome.refused() && !whole.outcome.refused_op) return whole.outcome;
  // It may only have been compiling a kernel, so this is not held against the framework.
  if (whole.outcome.broke_down()) {
    return Outcome{.ending = kRefused, .message = "with one batch, " + whole.outcome.message};
  }
  // With an op, since a refused set-up would stand for every loop. A longer one may do: a warm-up
  // moves nothing at first.
  const auto refusal = [&](std::string message) {
    return Outcome{
        .ending = kRefused, .refused_op = loop.ops.size() - 1, .message = std::move(message)};
  };
  if (whole.outcome.refused()) return refusal(whole.outcome.message);
  double moved = 0;
  for (const auto& [op, weights] : whole.weights) {
    for (const std::vector<double>& parameter : weights) moved += length_of(parameter);
  }
  if (!std::isfinite(moved)) return refusal("with one batch, the weights are not finite");
  if (moved == 0) return refusal("with one batch, no weight moves");
  return std::nullopt;
}

Outcome compare_training(const Loop& loop, const Trained& parts, const Trained& whole) {
  Outcome outcome = parts.outcome;
  if (outcome.ending != Outcome::Ending::finished) return outcome;
  std::size_t whole_step = 1;
  for (const ExpectedUpdate& update : updates_of(loop)) {
    const double share =
        largest_share(weights_after(parts, update.op), weights_after(whole, whole_step));
    if (share > kRounding) return {.deviation = Deviation{update.op, share}};
    whole_step += 2;
  }
  return outcome;
}

}  // namespace derail::props::conform
