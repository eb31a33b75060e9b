#include "props/suites/window/contract.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace derail::props {

WindowRules rules_of(const EngineConfig& config) {
  WindowRules rules{.gas = config.gradient_accumulation_steps,
                    .managed = config.managed_gradient_accumulation};
  if (config.dtype == Dtype::kFp16) rules.loss_scale = config.loss_scale;
  return rules;
}

WindowContract::WindowContract(const WindowRules& rules) : rules_(rules) {
  if (const auto& scale = rules.loss_scale) {
    counters_.loss_scale =
        scale->loss_scale > 0 ? scale->loss_scale : std::ldexp(1.0, scale->initial_scale_power);
  }
}

bool WindowContract::flag() const {
  return rules_.managed && manual_flag_.value_or((counters_.micro_steps + 1) % rules_.gas == 0);
}

WindowCounters WindowContract::counters() const {
  WindowCounters counters = counters_;
  counters.boundary = flag();
  return counters;
}

std::string_view WindowContract::refusal(Op op) const {
  using enum OpKind;
  if (in_no_sync_ && op.kind == step) return "a step inside no_sync is an error";
  if (in_no_sync_ && op.kind == restart) return "a save inside no_sync is an error";
  if (in_no_sync_ && op.kind == no_sync_begin) return "no_sync does not nest";
  if (!rules_.managed && (op.kind == boundary_on || op.kind == boundary_off)) {
    return "the boundary cannot be set when managed_gradient_accumulation is false";
  }
  return {};
}

Verdict WindowContract::apply(Op op) {
  if (const std::string_view reason = refusal(op); !reason.empty()) {
    return {.effect = Verdict::Effect::refused, .reason = reason, .counters = counters()};
  }
  Verdict verdict;
  switch (op.kind) {
    case OpKind::backward:
      verdict.micro_batches = {next_micro_batch_};
      held_.push_back(next_micro_batch_++);
      overflow_ = overflow_ || op.inf;
      closed_ = flag() && !in_no_sync_;
      break;
    case OpKind::step:
      verdict = step();
      break;
    case OpKind::zero_grad:
      verdict = zero_grad(op.force);
      break;
    case OpKind::boundary_on:
    case OpKind::boundary_off:
      manual_flag_ = op.kind == OpKind::boundary_on;
      closed_ = closed_ && flag();
      break;
    case OpKind::no_sync_begin:
    case OpKind::no_sync_end:
      in_no_sync_ = op.kind == OpKind::no_sync_begin;
      break;
    case OpKind::restart:
      warned_ = false;
      break;
  }
  verdict.counters = counters();
  return verdict;
}

Verdict WindowContract::step() {
  const bool updates = flag() || !rules_.managed;
  ++counters_.micro_steps;
  closed_ = false;
  if (!updates) return {};
  if (held_.empty()) return {.effect = Verdict::Effect::empty};
  const bool overflow = overflow_;
  ++(overflow ? counters_.skipped_updates : counters_.applied_updates);
  rescale(overflow);
  return {.effect = overflow ? Verdict::Effect::skipped : Verdict::Effect::applied,
          .micro_batches = take_window()};
}

Verdict WindowContract::zero_grad(bool force) {
  if (force || closed_ || held_.empty()) {
    return {.effect = Verdict::Effect::cleared, .micro_batches = take_window()};
  }
  return {.effect = Verdict::Effect::ignored, .warns = !std::exchange(warned_, true)};
}

std::vector<int> WindowContract::take_window() {
  overflow_ = false;
  return std::exchange(held_, {});
}

void WindowContract::rescale(bool overflow) {
  if (!rules_.loss_scale || rules_.loss_scale->loss_scale > 0) return;
  const LossScaleConfig& config = *rules_.loss_scale;
  if (overflow) {
    clean_updates_ = 0;
    if (++overflows_tolerated_ >= config.hysteresis) {
      counters_.loss_scale = std::max(counters_.loss_scale / 2, config.min_loss_scale);
    }
    return;
  }
  // The scale grows on the update that follows a whole window of clean ones.
  const bool grows = clean_updates_ > 0 && clean_updates_ % config.loss_scale_window == 0;
  ++clean_updates_;
  if (grows) counters_.loss_scale *= 2;
  if (grows || config.consecutive_hysteresis) overflows_tolerated_ = 0;
}

Prediction predict(std::span<const Op> ops, const WindowRules& rules) {
  WindowContract contract(rules);
  Prediction prediction;
  for (std::size_t index = 0; index < ops.size(); ++index) {
    const Verdict& verdict = prediction.verdicts.emplace_back(contract.apply(ops[index]));
    if (verdict.effect == Verdict::Effect::applied) {
      prediction.updates.push_back({.op = index, .micro_batches = verdict.micro_batches});
    }
    if (verdict.effect == Verdict::Effect::refused && !prediction.first_refused) {
      prediction.first_refused = index;
    }
    if (verdict.warns) ++prediction.zero_grad_warnings;
  }
  return prediction;
}

}  // namespace derail::props
