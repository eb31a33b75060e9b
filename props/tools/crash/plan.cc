#include "props/tools/crash/plan.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <tuple>

#include "props/tools/crash/losses.h"
#include "props/tools/crash/turns.h"

namespace derail::props::crash {
namespace {

/// States and their losses together; about 250 MiB at worst.
constexpr std::size_t kMaxPlanSize = 1'000'000;
/// Turns for what the check reads, for each one of the rest. It may also just stat a file.
constexpr std::size_t kShareOfRead = 3;

/// The order of trying, for one model and pattern. A landmark is any point that is not between two
/// writes to one file.
enum class Tier : std::uint8_t {
  death_at_landmark,
  death_in_file,
  wholesale_loss,
  single_loss,
  detailed_loss,
  loss_in_file,
  subset,
  /// A tree that is also tried with more output, which is likely to ask more of it.
  less_output,
};

struct Family {
  void (*offer_all)(Unsynced, const Offer&);
  Tier tier;
};

constexpr std::array<Family, 4> kFamilies{{{lose_wholesale, Tier::wholesale_loss},
                                           {lose_one_thing, Tier::single_loss},
                                           {lose_in_detail, Tier::detailed_loss},
                                           {lose_subsets, Tier::subset}}};

bool is_landmark(const sim::RecordedRun& run, std::size_t point) {
  if (point == 0 || point == run.steps.size()) return true;
  const sim::Step& before = run.steps[point - 1];
  const sim::Step& after = run.steps[point];
  return before.kind != sim::StepKind::write || after.kind != sim::StepKind::write ||
         before.inode != after.inode || before.output_bytes != after.output_bytes;
}

struct Candidate {
  PlannedState planned;
  Tier tier = Tier::death_at_landmark;
  /// It differs from the states around it in what the check reads.
  bool is_read = false;
  /// Counts them as they are listed.
  std::size_t number = 0;

  /// Of two ways to one state, the lesser is tried. Among deaths the last tells most: a file
  /// emptied by a second save had something to lose.
  auto rank() const {
    const State& state = planned.state;
    const bool is_death = state.model == CrashModel::kill && state.losses.empty();
    return std::tuple(state.model, !is_death, is_death ? Tier{} : tier,
                      is_death ? SIZE_MAX - state.point : state.point);
  }
};

/// By tree and output.
using Candidates = std::map<std::pair<std::uint64_t, std::uint64_t>, Candidate>;

/// Each round of the listing goes through the run once, and takes more points and more losses at
/// each than the round before.
class Lister {
 public:
  Lister(const sim::RecordedRun& run, CrashModel model, const NamePatterns& patterns,
         Fingerprints& fingerprints, const std::function<bool()>& should_stop, Plan& plan)
      : run_(run),
        model_(model),
        patterns_(patterns),
        fingerprints_(fingerprints),
        should_stop_(should_stop),
        plan_(plan),
        offered_(run.steps.size() + 1) {}

  Candidates list() && {
    plan_.by_point.resize(offered_.size());
    const Queue points = points_in_turns();
    std::size_t count = 0;
    for (bool more = true; more && plan_.whole; offers_ *= count < points.size() ? 2 : 4) {
      is_first_round_ = count == 0;
      count = std::min(points.size(), std::max<std::size_t>(4, count * 8));
      Queue due(points.begin(), points.begin() + count);
      std::erase_if(due, [&](std::size_t point) { return offered_[point] == SIZE_MAX; });
      std::ranges::sort(due);
      more = !visit_all(due) || count < points.size();
    }
    for (const std::size_t point : points) plan_.unlisted.insert(pattern_at(point));
    for (const std::size_t point : points) {
      if (offered_[point] > 0) plan_.unlisted.erase(pattern_at(point));
    }
    return std::move(candidates_);
  }

 private:
  sim::InodeId inode_at(std::size_t point) const {
    return point > 0 ? run_.steps[point - 1].inode : sim::kRootInode;
  }
  PatternId pattern_at(std::size_t point) const { return patterns_.of(inode_at(point)); }

  /// Whether the check has anything new to see there, in a file or in the output.
  bool is_read_at(std::size_t point) const {
    return patterns_.is_read(inode_at(point)) || point == run_.steps.size() ||
           run_.steps[point].output_bytes > run_.steps[point - 1].output_bytes;
  }

  Queue points_in_turns() const {
    const std::size_t last = run_.steps.size();
    Queue points(last);
    for (std::size_t point = 0; point < last; ++point) points[point] = point;
    std::ranges::sort(points, {}, [&](std::size_t point) {
      return std::pair(!is_landmark(run_, point), spread(last - 1 - point));
    });
    std::array<std::map<std::uint64_t, Queue>, 2> queues;
    for (const std::size_t point : points) {
      queues[is_read_at(point) ? 0 : 1][spread(pattern_at(point))].push_back(point);
    }
    points = interleaved(in_turns(queues[0]), in_turns(queues[1]), kShareOfRead);
    points.insert(points.begin(), last);
    return points;
  }

  bool may_go_on() {
    plan_.whole = plan_.whole && size_ < kMaxPlanSize && !should_stop_();
    return plan_.whole;
  }

  /// True if nothing is left to list at any of `points`, which are ascending.
  bool visit_all(const Queue& points) {
    sim::PosixModel model(run_.start);
    std::size_t played = 0;
    bool finished = true;
    for (const std::size_t point : points) {
      for (; played < point; ++played) sim::play(model, run_.steps[played], played);
      if (!is_first_round_ && !may_go_on()) return false;
      if (offered_[point] == 0) add_deaths(model, point);
      const bool has_all = model_ == CrashModel::kill || add_losses(model, point);
      offered_[point] = has_all ? SIZE_MAX : offers_;
      finished = finished && has_all;
      auto& [deaths, losses] = plan_.by_point[point];
      if (listed_ > kMaxPlanSize) continue;
      deaths.whole = true;
      losses.whole = has_all;
    }
    return finished;
  }

  void add_deaths(const sim::PosixModel& model, std::size_t point) {
    const bool is_read = is_read_at(point);
    const Tier tier = is_landmark(run_, point) ? Tier::death_at_landmark : Tier::death_in_file;
    add(model, {{killed_at(run_, point), 0, pattern_at(point)}, tier, is_read});
    if (point == 0 || run_.steps[point - 1].kind != sim::StepKind::write) return;
    const sim::Step& write = run_.steps[point - 1];
    for (const std::uint64_t cut : page_cuts(write.offset, write.data.size())) {
      const State state{point, write.output_bytes, {{point - 1, {sim::Fate::torn, cut}}}};
      add(model, {{state, 0, pattern_at(point)}, Tier::death_in_file, is_read});
    }
  }

  /// True if that was all of them.
  bool add_losses(const sim::PosixModel& model, std::size_t point) {
    const Unsynced all = model.unsynced();
    plan_.sampled |= all.size() > kAllSubsetsUpTo;
    std::vector<sim::Operation> read;
    if (is_read_at(point)) {
      std::ranges::copy_if(all, std::back_inserter(read),
                           [&](const auto& each) { return patterns_.is_read(each.inode); });
    }
    bool has_all = true;
    for (const Family& family : kFamilies) {
      // Apart, or thousands of writes to a log would crowd out the few that matter.
      has_all &= add_family(model, point, family, read, true);
      if (read.size() < all.size()) has_all &= add_family(model, point, family, all, false);
    }
    return has_all;
  }

  bool add_family(const sim::PosixModel& model, std::size_t point, const Family& family,
                  Unsynced unsynced, bool is_read) {
    if (unsynced.empty()) return true;
    const Tier tier = is_landmark(run_, point) ? family.tier : Tier::loss_in_file;
    const bool is_owed = is_first_round_ && family.tier == Tier::wholesale_loss;
    std::size_t count = 0;
    bool has_all = true;
    family.offer_all(unsynced, [&](std::vector<Loss> losses) {
      if (losses.empty() || ++count <= offered_[point]) return true;
      has_all = count <= offers_ && (is_owed || may_go_on());
      if (!has_all) return false;
      const PatternId pattern = patterns_.of(run_.steps[losses.back().step].inode);
      State state{point, killed_at(run_, point).output_bytes, std::move(losses), CrashModel::power};
      add(model, {{std::move(state), 0, pattern}, tier, is_read});
      return true;
    });
    return has_all;
  }

  void add(const sim::PosixModel& model, Candidate candidate) {
    const State& state = candidate.planned.state;
    candidate.planned.tree = fingerprints_.of(tree_of(model, state));
    candidate.number = listed_++;
    if (listed_ <= kMaxPlanSize) {
      plan_.by_point[state.point][static_cast<std::size_t>(state.model)].states.emplace_back(
          candidate.planned.tree, state.output_bytes);
    }
    const auto [entry, is_new] =
        candidates_.try_emplace({candidate.planned.tree, state.output_bytes}, candidate);
    if (is_new) size_ += 1 + state.losses.size() / 8;
    const bool is_read = candidate.is_read || entry->second.is_read;
    if (candidate.rank() < entry->second.rank()) entry->second = std::move(candidate);
    entry->second.is_read = is_read;
  }

  const sim::RecordedRun& run_;
  CrashModel model_;
  const NamePatterns& patterns_;
  Fingerprints& fingerprints_;
  const std::function<bool()>& should_stop_;
  Plan& plan_;
  Candidates candidates_;
  std::size_t size_ = 0;
  std::size_t listed_ = 0;
  bool is_first_round_ = true;
  /// How many losses of each family this round takes at a point.
  std::size_t offers_ = 2;
  /// By point, how many earlier rounds took: 0 if none came there, and SIZE_MAX for all.
  std::vector<std::size_t> offered_;
};

/// Of the states with one tree and model, only that with the most output keeps an early place.
void put_off_repeats(Candidates& candidates) {
  std::map<std::pair<std::uint64_t, CrashModel>, Candidate*> loudest;
  for (auto& [key, candidate] : candidates | std::views::reverse) {
    const auto [entry, is_new] =
        loudest.try_emplace({key.first, candidate.planned.state.model}, &candidate);
    if (is_new) continue;
    entry->second->tier = std::min(entry->second->tier, candidate.tier);
    entry->second->is_read |= candidate.is_read;
    candidate.tier = Tier::less_output;
  }
}

/// `sorted` is in the order of trying within each queue.
Queue order_of_trying(const std::vector<Candidate*>& sorted) {
  // By whether the check reads it, then by model, then by pattern.
  std::array<std::array<std::map<std::uint64_t, Queue>, 2>, 2> queues;
  Queue repeats;
  for (std::size_t index = 0; index < sorted.size(); ++index) {
    const PlannedState& planned = sorted[index]->planned;
    auto& by_pattern =
        queues[sorted[index]->is_read ? 0 : 1][planned.state.model == CrashModel::kill ? 0 : 1];
    const bool is_repeat = sorted[index]->tier == Tier::less_output;
    (is_repeat ? repeats : by_pattern[spread(planned.pattern)]).push_back(index);
  }
  const auto both_models = [](const auto& by_model) {
    return interleaved(in_turns(by_model[0]), in_turns(by_model[1]), 1);
  };
  Queue order = interleaved(both_models(queues[0]), both_models(queues[1]), kShareOfRead);
  order.insert(order.end(), repeats.begin(), repeats.end());
  return order;
}

}  // namespace

Plan make_plan(const sim::RecordedRun& run, CrashModel model, const NamePatterns& patterns,
               Fingerprints& fingerprints, const std::function<bool()>& should_stop) {
  Plan plan;
  Candidates candidates = Lister(run, model, patterns, fingerprints, should_stop, plan).list();
  put_off_repeats(candidates);
  std::vector<Candidate*> sorted;
  for (auto& [key, candidate] : candidates) {
    const State& state = candidate.planned.state;
    if (state.model == CrashModel::kill) plan.by_death[key.first] = state;
    if (state.point == run.steps.size() && state.losses.empty()) {
      plan.states.push_back(candidate.planned);
    } else {
      sorted.push_back(&candidate);
    }
  }
  // Not by fingerprint, so that the order does not depend on the bytes of one run.
  std::ranges::sort(sorted, {}, [](const Candidate* each) {
    return std::pair(each->tier, spread(each->number));
  });
  for (const std::size_t index : order_of_trying(sorted)) {
    plan.states.push_back(std::move(sorted[index]->planned));
  }
  return plan;
}

}  // namespace derail::props::crash
