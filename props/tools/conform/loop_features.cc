#include "props/tools/conform/loop_features.h"

#include <utility>

namespace derail::props::conform {
namespace {

using Effect = Verdict::Effect;

class FeatureReader {
 public:
  explicit FeatureReader(const Loop& loop) : loop_(loop), contract_(loop.rules()) {
    if (!loop.managed) features_.styles.emplace("unmanaged");
  }

  LoopFeatures read() {
    for (const Op op : loop_.ops) {
      if (op.kind == OpKind::backward) before_backward(op);
      if (op.kind == OpKind::restart) before_restart();
      const Verdict verdict = contract_.apply(op);
      if (op.kind == OpKind::step) after_step(op, verdict);
      if (op.kind == OpKind::zero_grad) after_zero_grad(op, verdict);
      if (op.kind == OpKind::no_sync_begin) features_.styles.emplace("no_sync");
      if (op.kind == OpKind::boundary_on || op.kind == OpKind::boundary_off) {
        features_.styles.emplace("manual-boundary");
        manual_ = true;
      }
    }
    return std::move(features_);
  }

 private:
  /// What has happened since the last update.
  struct Window {
    /// A backward ran at a boundary and outside no_sync: any, and the latest.
    bool reduced = false;
    bool latest_reduced = false;
    bool cleared = false;
  };

  void note(std::string feature) { features_.departures.insert(std::move(feature)); }
  bool counted() const { return loop_.managed && !manual_; }

  void before_backward(Op op) {
    if (op.inf) note("overflow");
    const bool synchronised = !contract_.in_no_sync();
    if (synchronised && window_.reduced) {
      note("several-backwards");
    } else if (synchronised && counted() && backward_since_step_) {
      note("extra-backward");
    } else if (!contract_.held().empty()) {
      features_.styles.emplace("accumulation");
    }
    backward_since_step_ |= synchronised;
    window_.latest_reduced = synchronised && contract_.counters().boundary;
    window_.reduced |= window_.latest_reduced;
  }

  void before_restart() {
    if (window_.reduced || (counted() && backward_since_step_)) {
      note("restart-before-step");
      return;
    }
    const bool in_cycle = counted() && contract_.counters().micro_steps % loop_.gas != 0;
    note(in_cycle || !contract_.held().empty() ? "restart-in-window" : "restart-between-windows");
  }

  void after_step(Op op, const Verdict& verdict) {
    if (op.optimizer) note("optimizer.step");
    const bool followed_backward = std::exchange(backward_since_step_, false);
    if (verdict.effect == Effect::none) {
      if (window_.latest_reduced) note("late-boundary");
      if (counted() && !followed_backward) note("idle-step");
      return;
    }
    const Window window = std::exchange(window_, {});
    if (verdict.effect == Effect::empty) {
      if (!window.cleared) note("empty-update");
    } else if (loop_.managed && !window.latest_reduced) {
      note("late-boundary");
    } else if (manual_ && !window.cleared && std::ssize(verdict.micro_batches) != loop_.gas) {
      note("uneven-window");
    }
  }

  void after_zero_grad(Op op, const Verdict& verdict) {
    const std::string call = op.optimizer ? "optimizer.zero_grad" : "zero_grad";
    const bool drops = verdict.effect == Effect::cleared && !verdict.micro_batches.empty();
    if (op.keep) note("set_to_none-false");
    if (op.force) {
      note(call + "-force");
    } else if (verdict.effect == Effect::ignored) {
      note(call + "-in-window");
    } else {
      note(call + (drops ? "-before-step" : "-between-windows"));
    }
    window_.cleared |= drops;
  }

  const Loop& loop_;
  WindowContract contract_;
  LoopFeatures features_;
  Window window_;
  bool manual_ = false;
  bool backward_since_step_ = false;
};

}  // namespace

Words LoopFeatures::cause() const {
  if (!departures.empty()) return departures;
  Words blamed = styles;
  if (blamed.size() > 1) blamed.erase("accumulation");
  return blamed;
}

LoopFeatures features_of(const Loop& loop) { return FeatureReader(loop).read(); }

const std::vector<FeatureMeaning>& feature_meanings() {
  static const std::vector<FeatureMeaning> meanings = {
      {"accumulation", "several micro-batches in a window"},
      {"manual-boundary", "a boundary flag that the loop sets"},
      {"unmanaged", "unmanaged accumulation"},
      {"no_sync", "no_sync"},
      {"several-backwards", "a backward after the one at the boundary"},
      {"extra-backward", "two backwards for one step in mid-window"},
      {"uneven-window", "a manual window of other than gas micro-batches"},
      {"late-boundary", "a step that disagrees with the last backward about the boundary"},
      {"idle-step", "a step with no backward in mid-window"},
      {"empty-update", "an update with nothing held"},
      {"optimizer.step", "the optimizer's step in place of the engine's"},
      {"overflow", "an infinite gradient on one rank"},
      {"restart-between-windows", "a save and a resume between windows"},
      {"restart-in-window", "a save and a resume in mid-window"},
      {"restart-before-step", "a save and a resume between a backward and its step"},
      {"zero_grad-between-windows", "zero_grad with nothing held"},
      {"zero_grad-in-window", "zero_grad in mid-window"},
      {"zero_grad-before-step", "zero_grad after a window's last backward"},
      {"zero_grad-force", "a forced zero_grad"},
      {"optimizer.zero_grad-between-windows", "the optimizer's zero_grad with nothing held"},
      {"optimizer.zero_grad-in-window", "the optimizer's zero_grad in mid-window"},
      {"optimizer.zero_grad-before-step",
       "the optimizer's zero_grad after a window's last backward"},
      {"optimizer.zero_grad-force", "the optimizer's forced zero_grad"},
      {"set_to_none-false", "set_to_none=False"},
  };
  return meanings;
}

}  // namespace derail::props::conform
