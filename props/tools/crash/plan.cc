#include "props/tools/crash/plan.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "props/tools/crash/losses.h"

namespace derail::props::crash {
namespace {

/// States and their losses together; about 200 MiB at worst.
constexpr std::size_t kMaxPlanSize = 1'000'000;

/// In the order of trying. A landmark is any point that is not between two writes to one file.
enum class Tier : std::uint8_t {
  death_at_landmark,
  wholesale_loss,
  single_loss,
  death_in_file,
  detailed_loss,
  loss_in_file,
  subset,
  /// A tree that is also tried with more output, which is likely to ask more of it.
  less_output,
};

bool is_landmark(const sim::RecordedRun& run, std::size_t point) {
  if (point == 0 || point == run.steps.size()) return true;
  const sim::Step& before = run.steps[point - 1];
  const sim::Step& after = run.steps[point];
  return before.kind != sim::StepKind::write || after.kind != sim::StepKind::write ||
         before.inode != after.inode || before.output_bytes != after.output_bytes;
}

/// Sorting by this visits a range evenly, so that a short budget still sees all of a long run.
std::uint64_t spread(std::uint64_t index) { return index * 0x9e3779b97f4a7c15U; }

class Planner {
 public:
  Planner(const sim::RecordedRun& run, Fingerprints& fingerprints,
          const std::function<bool()>& should_stop)
      : run_(run), fingerprints_(fingerprints), should_stop_(should_stop) {}

  void add_deaths() {
    at_each_point([&](const sim::PosixModel& model, std::size_t point) {
      const Tier tier = is_landmark(run_, point) ? Tier::death_at_landmark : Tier::death_in_file;
      add(model, killed_at(run_, point), tier);
      if (point == 0 || run_.steps[point - 1].kind != sim::StepKind::write) return;
      const sim::Step& write = run_.steps[point - 1];
      for (const std::uint64_t cut : page_cuts(write.offset, write.data.size())) {
        add(model, {point, write.output_bytes, {{point - 1, {sim::Fate::torn, cut}}}},
            Tier::death_in_file);
      }
    });
  }

  void add_losses(void (*family)(Unsynced, const Offer&), Tier tier) {
    at_each_point([&](const sim::PosixModel& model, std::size_t point) {
      if (model.unsynced().empty() || is_landmark(run_, point) == (tier == Tier::loss_in_file)) {
        return;
      }
      plan_.sampled |= model.unsynced().size() > kAllSubsetsUpTo;
      const std::uint64_t output_bytes = killed_at(run_, point).output_bytes;
      family(model.unsynced(), [&](std::vector<Loss> losses) {
        if (losses.empty()) return true;
        add(model, {point, output_bytes, std::move(losses), CrashModel::power}, tier);
        return may_go_on();
      });
    });
  }

  Plan finish() && {
    std::ranges::sort(entries_, {}, [](const Entry& entry) {
      return std::tuple(entry.tier, spread(entry.number));
    });
    for (Entry& entry : entries_) plan_.states.push_back(std::move(entry.planned));
    return std::move(plan_);
  }

 private:
  struct Entry {
    PlannedState planned;
    Tier tier;
    std::size_t number;
  };

  bool may_go_on() {
    plan_.whole = plan_.whole && size_ < kMaxPlanSize && !should_stop_();
    return plan_.whole;
  }

  void at_each_point(const std::function<void(const sim::PosixModel&, std::size_t)>& visit) {
    sim::PosixModel model(run_.start);
    for (std::size_t point = 0; may_go_on(); ++point) {
      visit(model, point);
      if (point == run_.steps.size()) return;
      sim::play(model, run_.steps[point], point);
    }
  }

  void add(const sim::PosixModel& model, State state, Tier tier) {
    const std::uint64_t tree = fingerprints_.of(tree_of(model, state));
    if (!seen_.emplace(tree, state.output_bytes).second) {
      // The last time tells most: a file emptied by a second save had something to lose.
      if (state.model == CrashModel::kill && state.losses.empty()) {
        entries_[first_with_.at({tree, state.model})].planned.state = plan_.by_death[tree] = state;
      }
      return;
    }
    if (state.model == CrashModel::kill) plan_.by_death[tree] = state;
    size_ += 1 + state.losses.size() / 8;
    const auto [first, is_new] = first_with_.try_emplace({tree, state.model}, entries_.size());
    if (!is_new) {
      State& other = entries_[first->second].planned.state;
      if (state.output_bytes > other.output_bytes) std::swap(state, other);
      tier = Tier::less_output;
    }
    entries_.push_back({{std::move(state), tree}, tier, entries_.size()});
  }

  const sim::RecordedRun& run_;
  Fingerprints& fingerprints_;
  const std::function<bool()>& should_stop_;
  Plan plan_;
  std::vector<Entry> entries_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> seen_;
  std::map<std::pair<std::uint64_t, CrashModel>, std::size_t> first_with_;
  std::size_t size_ = 0;
};

}  // namespace

Plan make_plan(const sim::RecordedRun& run, CrashModel model, Fingerprints& fingerprints,
               const std::function<bool()>& should_stop) {
  Planner planner(run, fingerprints, should_stop);
  planner.add_deaths();
  if (model == CrashModel::power) {
    planner.add_losses(lose_wholesale, Tier::wholesale_loss);
    planner.add_losses(lose_one_thing, Tier::single_loss);
    planner.add_losses(lose_in_detail, Tier::detailed_loss);
    for (const auto family : {lose_wholesale, lose_one_thing, lose_in_detail, lose_subsets}) {
      planner.add_losses(family, Tier::loss_in_file);
    }
    planner.add_losses(lose_subsets, Tier::subset);
  }
  return std::move(planner).finish();
}

}  // namespace derail::props::crash
