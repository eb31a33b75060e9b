#include "props/tools/crash/trials.h"

#include "model/os/interrupts.h"

namespace derail::props::crash {

sim::Tree Trials::tree(const State& state) {
  if (state.point < point_) {
    model_ = sim::PosixModel(run_.start);
    point_ = 0;
  }
  for (; point_ < state.point; ++point_) sim::play(model_, run_.steps[point_], point_);
  return tree_of(model_, state);
}

const Verdict* Trials::verdict(const State& state) {
  const sim::Tree left = tree(state);
  const std::pair key(fingerprints_.of(left), state.output_bytes);
  if (const auto known = verdicts_.find(key); known != verdicts_.end()) return &known->second;
  if (!interrupted() && std::chrono::steady_clock::now() < deadline_) {
    const std::string_view printed = std::string_view(run_.output).substr(0, state.output_bytes);
    const std::string directory = builder_.build(left, state.point);
    if (auto verdict = checker_.check(directory, printed)) {
      // That path will be gone by the time anyone reads this.
      verdict->failure = replaced(verdict->failure, directory, "{}");
      verdict->output = replaced(verdict->output, directory, "{}");
      return &(verdicts_[key] = std::move(*verdict));
    }
  }
  ++refusals_;
  return nullptr;
}

std::optional<bool> Trials::fails(const State& state) {
  const Verdict* found = verdict(state);
  return found != nullptr ? std::optional(found->failed()) : std::nullopt;
}

}  // namespace derail::props::crash
