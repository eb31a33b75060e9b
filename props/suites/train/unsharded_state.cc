#include "props/suites/train/unsharded_state.h"

#include <c10/util/accumulate.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "model/env/tensor/bytes.h"
#include "model/zero/state.h"

namespace derail::props::train {
namespace {

constexpr std::array<std::string_view, 4> kKinds{"weights", "first moment", "second moment",
                                                 "gradient"};

std::string name_of(const Piece& piece, const StateSummary& summary) {
  return fmt::format("{} of {}", kKinds[static_cast<std::size_t>(piece.kind)],
                     summary.parameters[piece.parameter].name);
}

std::uint64_t hash_all(const std::vector<NamedTensor>& tensors) {
  std::uint64_t hash = 0;
  for (const NamedTensor& tensor : tensors) hash = hash_tensor(tensor.values, hash);
  return hash;
}

Fields step_counts_of(const StateSummary& summary) {
  Fields counts;
  for (const ParameterInfo& parameter : summary.parameters) {
    counts["step count of " + parameter.name] = static_cast<double>(parameter.step);
  }
  return counts;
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
  Fingerprint print{fields_of(state.summary.progress)};
  print.numbers.merge(step_counts_of(state.summary));
  for (const Piece& piece : state.pieces) {
    if (piece.kind == StateKind::gradient) continue;
    std::uint64_t& hash = print.hashes[name_of(piece, state.summary)];
    hash = hash_tensor(piece.values, hash);
  }
  print.hashes["buffers"] = hash_all(state.buffers);
  print.hashes["random generator"] = hash_all(state.generators);
  return print;
}

std::string differences(const Fingerprint& one, const Fingerprint& other) {
  constexpr std::size_t kMostNamed = 3;
  std::vector<std::string> parts;
  for (const auto& [part, hash] : one.hashes) {
    const auto found = other.hashes.find(part);
    if (found != other.hashes.end() && found->second != hash) parts.push_back("the " + part);
  }
  if (const std::size_t count = parts.size(); count > kMostNamed + 1) {
    parts.resize(kMostNamed);
    parts.push_back(fmt::format("{} more", count - kMostNamed));
  }
  const std::string numbers = differing_fields(one.numbers, other.numbers);
  if (!numbers.empty()) parts.insert(parts.begin(), numbers);
  return fmt::to_string(fmt::join(parts, "; "));
}

void UnshardedState::add(const Engine& engine) {
  const EngineState state = engine.state();
  const StateSummary& summary = state.summary;
  world_ = summary.world_size;
  ++ranks_seen_;
  progress_ = summary.progress;
  buffers_by_rank_[state.rank] = hash_all(state.buffers);
  generators_.insert(hash_all(state.generators));
  optimizer_steps_ = step_counts_of(summary);
  for (const Piece& piece : state.pieces) {
    const ParameterInfo& parameter = summary.parameters[piece.parameter];
    const bool is_gradient = piece.kind == StateKind::gradient;
    std::vector<double>& whole = (is_gradient ? gradients_ : exact_)[name_of(piece, summary)];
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
  const std::string parts = differing_fields(fields_of(restored.progress_), fields_of(progress_));
  if (!parts.empty()) return "it has " + parts;
  if (optimizer_steps_ != restored.optimizer_steps_) {
    return "the optimizer's step counts differ: " +
           differing_fields(restored.optimizer_steps_, optimizer_steps_);
  }
  if (used_ != restored.used_)
    return fmt::format("the window has used {}, not {}", restored.used_, used_);
  for (const auto& [rank, hash] : restored.buffers_by_rank_) {
    if (hash != buffers_by_rank_.at(0))
      return fmt::format("rank {} does not have rank 0's buffers", rank);
  }
  if (std::ssize(restored.generators_) < restored.world_) {
    return "two ranks would draw the same random numbers";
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
