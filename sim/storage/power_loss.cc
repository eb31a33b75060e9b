#include "sim/storage/power_loss.h"

namespace derail::sim {
namespace {

enum class Pattern : std::uint8_t {
  keep_all,
  lose_all,
  keep_names,
  keep_removals,
  tear_writes,
  lose_one,
  keep_one,
};
constexpr std::uint64_t kPatterns = 7;

Fate kept_if(bool condition) { return {condition ? Fate::kept : Fate::lost}; }

Fate fate_in(Pattern pattern, const Operation& operation, bool singled_out) {
  switch (pattern) {
    case Pattern::keep_all:
    case Pattern::lose_all:
      return kept_if(pattern == Pattern::keep_all);
    case Pattern::keep_names:
      return kept_if(operation.changes_names());
    case Pattern::keep_removals:
      return kept_if(operation.kind == OperationKind::unlink ||
                     operation.kind == OperationKind::truncate);
    case Pattern::tear_writes:
      return {Fate::zero_filled, operation.data.size() / 2};
    case Pattern::lose_one:
      return kept_if(!singled_out);
    case Pattern::keep_one:
      return kept_if(singled_out);
  }
  return {};
}

Fate any_fate(const Operation& operation, Choices& choices) {
  if (operation.kind != OperationKind::write) return kept_if(choices.pick(2) == 0);
  const auto kind = static_cast<Fate::Kind>(choices.pick(4));
  const bool partial = kind == Fate::torn || kind == Fate::zero_filled;
  return {kind, partial ? choices.pick(operation.data.size()) : 0};
}

}  // namespace

std::vector<Fate> choose_fates(std::span<const Operation> unsynced, Choices& choices) {
  std::vector<Fate> fates;
  if (unsynced.empty()) return fates;
  if (choices.one_in(2)) {
    for (const Operation& operation : unsynced) fates.push_back(any_fate(operation, choices));
    return fates;
  }
  const auto pattern = static_cast<Pattern>(choices.pick(kPatterns, ChoiceKind::outcome));
  const std::size_t one =
      pattern >= Pattern::lose_one ? choices.pick(unsynced.size(), ChoiceKind::outcome) : 0;
  for (std::size_t index = 0; index < unsynced.size(); ++index) {
    fates.push_back(fate_in(pattern, unsynced[index], index == one));
  }
  return fates;
}

}  // namespace derail::sim
