#include "model/zero/window.h"

#include "model/zero/update_plan.h"
#include "props/suites/window/contract.h"
#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

using props::OpKind;
using Effect = props::Verdict::Effect;

/// The engine's pure transitions, called as the engine calls them.
class PureEngine {
 public:
  explicit PureEngine(const EngineConfig& config)
      : config_(config), progress_{.loss_scale = initial_loss_scale(config)} {}

  Effect apply(props::Op op) {
    if (op.kind == OpKind::step) return step();
    if (op.kind == OpKind::zero_grad) {
      const auto caller = op.optimizer ? Caller::optimizer : Caller::engine;
      const ZeroGradOutcome outcome = decide_zero_grad(progress_, {caller, op.force});
      progress_ = outcome.progress;
      overflow_ = overflow_ && !outcome.clears;
      return outcome.clears ? Effect::cleared : Effect::ignored;
    }
    if (op.kind == OpKind::backward) {
      progress_ = after_backward(progress_, !in_no_sync_ && is_boundary(config_, progress_));
      overflow_ = overflow_ || op.inf;
    } else if (op.kind == OpKind::boundary_on || op.kind == OpKind::boundary_off) {
      progress_ = after_setting_boundary(progress_, op.kind == OpKind::boundary_on);
    } else if (op.kind != OpKind::restart) {
      in_no_sync_ = op.kind == OpKind::no_sync_begin;
    }
    return Effect::none;
  }
  const Progress& progress() const { return progress_; }

 private:
  Effect step() {
    const bool updates = step_updates(config_, progress_);
    const bool holds = progress_.window.held > 0;
    progress_ = after_step(progress_, updates);
    if (!updates || !holds) return updates ? Effect::empty : Effect::none;
    progress_.loss_scale = next_loss_scale(config_, progress_.loss_scale, overflow_);
    return std::exchange(overflow_, false) ? Effect::skipped : Effect::applied;
  }

  const EngineConfig& config_;
  Progress progress_;
  bool overflow_ = false;
  bool in_no_sync_ = false;
};

TEST(WindowProperty, TheTransitionsDoWhatTheContractSays) {
  expect_property(1000, [] {
    const EngineConfig config{
        .gradient_accumulation_steps = *between(1, 4).as("gas"),
        .managed_gradient_accumulation = !yes_or_no("unmanaged"),
        .dtype = yes_or_no("fp16") ? Dtype::kFp16 : Dtype::kFp32,
        .loss_scale = {.initial_scale_power = static_cast<int>(*between(0, 4).as("scale power")),
                       .loss_scale_window = *between(1, 3).as("scale window"),
                       .hysteresis = *between(1, 3).as("hysteresis"),
                       .consecutive_hysteresis = yes_or_no("consecutive hysteresis")}};
    const auto any_word = [] {
      const auto rare = rc::gen::map(rc::gen::elementOf(props::all_ops()), props::word_of);
      const auto common =
          rc::gen::element<std::string_view>("backward", "backward:inf", "step", "step");
      return std::string(*rc::gen::oneOf(common, rare));
    };
    PureEngine engine(config);
    props::WindowContract contract(props::rules_of(config));
    for (const std::string& word : list_of("ops", 120, any_word)) {
      const props::Op op = *std::ranges::find(props::all_ops(), word, props::word_of);
      if (!contract.refusal(op).empty()) continue;
      const props::Verdict verdict = contract.apply(op);
      RC_ASSERT(static_cast<int>(engine.apply(op)) == static_cast<int>(verdict.effect));
      const Progress& progress = engine.progress();
      RC_ASSERT(progress.window.held == std::ssize(contract.held()));
      RC_ASSERT(progress.counters.micro_steps == verdict.counters.micro_steps);
      RC_ASSERT(progress.loss_scale.scale == verdict.counters.loss_scale);
      RC_ASSERT(is_boundary(config, progress) == verdict.counters.boundary);
    }
  });
}

}  // namespace
}  // namespace derail::testing
