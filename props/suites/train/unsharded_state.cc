#include "props/suites/train/unsharded_state.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "model/env/hash.h"
#include "model/env/tensor/bytes.h"
#include "model/zero/state.h"

namespace derail::props::train {
namespace {

constexpr std::array<std::string_view, 4> kKinds{"weights", "first moment", "second moment",
                                                 "gradient"};

std::uint64_t hash_numbers(std::initializer_list<std::int64_t> numbers, std::uint64_t seed = 0) {
  return hash_bytes(
      {reinterpret_cast<const char*>(numbers.begin()), numbers.size() * sizeof(std::int64_t)},
      seed);
}

std::uint64_t hash_all(const std::vector<NamedTensor>& tensors) {
  std::uint64_t hash = 0;
  for (const NamedTensor& tensor : tensors) hash = hash_tensor(tensor.values, hash);
  return hash;
}

Fingerprint fingerprint_of(const Progress& progress) {
  const auto& [counters, window, scale] = progress;
  const int flag = window.manual_boundary ? int{*window.manual_boundary} : -1;
  return {{"counters", hash_numbers({counters.micro_steps, counters.global_steps,
                                     counters.skipped_steps, counters.micro_step_id})},
          {"window", hash_numbers({window.held, int{window.closed}, flag})},
          {"loss scale", hash_numbers({std::bit_cast<std::int64_t>(scale.scale),
                                       scale.stable_updates, scale.hysteresis_left})}};
}

/// Whether `actual` is `exact` rounded once to the dtype, give or take a unit in the last place.
bool is_rounded(double actual, double exact, Dtype dtype) {
  const double unit = dtype == Dtype::kFp32 ? 0x1p-23 : dtype == Dtype::kBf16 ? 0x1p-7 : 0x1p-10;
  const double smallest = dtype == Dtype::kFp16 ? 0x1p-24 : 0x1p-126;
  const double largest = dtype == Dtype::kFp16 ? 65504 : 0x1p127;
  if (!std::isfinite(actual)) return !(std::abs(exact) <= largest);
  return std::isfinite(exact) && std::abs(actual - exact) <= unit * std::abs(exact) + smallest;
}

using Values = std::map<std::string, std::vector<double>>;

/// Each saved value is multiplied by `factor` first.
template <typename Matches>
std::string first_mismatch(const Values& saved, const Values& restored, double factor,
                           const Matches& matches) {
  for (const auto& [name, values] : saved) {
    const auto found = restored.find(name);
    if (found == restored.end()) return fmt::format("the {} is missing", name);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (matches(found->second.at(i), values[i] * factor)) continue;
      return fmt::format("element {} of the {} is {}, not {}", i, name, found->second[i],
                         values[i] * factor);
    }
  }
  for (const auto& [name, values] : restored) {
    if (!saved.contains(name)) return fmt::format("there is a {}, which was not saved", name);
  }
  return {};
}

}  // namespace

Fingerprint fingerprint_of(const Engine& engine) {
  const EngineState state = engine.state();
  Fingerprint print = fingerprint_of(state.summary.progress);
  for (const Piece& piece : state.pieces) {
    if (piece.kind == StateKind::gradient) continue;
    std::uint64_t& hash = print[kKinds[static_cast<std::size_t>(piece.kind)]];
    hash = hash_tensor(piece.values, hash);
  }
  std::uint64_t& steps = print["optimizer's step counts"];
  for (const ParameterInfo& parameter : state.summary.parameters)
    steps = hash_numbers({parameter.step}, steps);
  print["buffers"] = hash_all(state.buffers);
  print["random generator"] = hash_all(state.generators);
  return print;
}

std::string differences(const Fingerprint& one, const Fingerprint& other) {
  std::vector<std::string_view> parts;
  for (const auto& [part, hash] : one) {
    const auto found = other.find(part);
    if (found != other.end() && found->second != hash) parts.push_back(part);
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

void UnshardedState::add(const Engine& engine) {
  const EngineState state = engine.state();
  const StateSummary& summary = state.summary;
  world_ = summary.world_size;
  ++ranks_seen_;
  progress_ = summary.progress;
  buffers_by_rank_[state.rank] = hash_all(state.buffers);
  for (const ParameterInfo& parameter : summary.parameters)
    optimizer_steps_[parameter.name] = parameter.step;
  for (const Piece& piece : state.pieces) {
    const ParameterInfo& parameter = summary.parameters[piece.parameter];
    const bool is_gradient = piece.kind == StateKind::gradient;
    std::vector<double>& whole = (is_gradient ? gradients_ : exact_)[fmt::format(
        "{} of {}", kKinds[static_cast<std::size_t>(piece.kind)], parameter.name)];
    // Adding to -0 changes no bit, not even of another zero.
    whole.resize(c10::multiply_integers(parameter.shape), -0.0);
    if (is_gradient && summary.gradients_are_local && !parameter.used) continue;
    const at::Tensor values = piece.values.to(at::kCPU, at::kDouble);
    for (std::int64_t i = 0; i < values.numel(); ++i)
      whole.at(piece.first + i) += values.const_data_ptr<double>()[i];
  }
  for (const ParameterInfo& parameter : summary.parameters) {
    if (parameter.used && parameter.trainable && has_open_window()) used_.insert(parameter.name);
  }
}

std::string UnshardedState::flaw_of(const UnshardedState& restored,
                                    Dtype accumulation_dtype) const {
  const std::string parts =
      differences(fingerprint_of(progress_), fingerprint_of(restored.progress_));
  if (!parts.empty()) return fmt::format("these differ: {}", parts);
  if (optimizer_steps_ != restored.optimizer_steps_) return "the optimizer's step counts differ";
  if (used_ != restored.used_)
    return fmt::format("the window has used {}, not {}", restored.used_, used_);
  for (const auto& [rank, hash] : restored.buffers_by_rank_) {
    if (hash != buffers_by_rank_.at(0))
      return fmt::format("rank {} does not have rank 0's buffers", rank);
  }
  std::string flaw = first_mismatch(exact_, restored.exact_, 1, [](double actual, double saved) {
    return std::bit_cast<std::uint64_t>(actual) == std::bit_cast<std::uint64_t>(saved);
  });
  if (!flaw.empty()) return flaw;
  // An update divides by the world size, and each saved micro-batch must keep its weight.
  return first_mismatch(
      gradients_, restored.gradients_, static_cast<double>(restored.world_) / world_,
      [&](double actual, double sum) { return is_rounded(actual, sum, accumulation_dtype); });
}

}  // namespace derail::props::train
