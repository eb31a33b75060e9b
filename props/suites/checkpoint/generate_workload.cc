#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "props/suites/checkpoint/generate.h"

namespace derail::props::checkpoint {
namespace {

constexpr std::string_view kSecondMetric = "recall";

RetentionPolicy draw_retention(Draw& draw) {
  RetentionPolicy policy;
  policy.keep_checkpoint_max = static_cast<std::int64_t>(draw.weighted({1, 12, 6, 1}));
  if (draw.chance(0.5)) {
    policy.exporter_type = ExporterType::best;
    policy.keep_best = draw.chance(0.2) ? 2 : 1;
  }
  if (draw.chance(0.4)) policy.best_exporter_metric = draw.one_of({"auc", "loss"});
  policy.metric_larger_is_better = draw.chance(0.7);
  if (draw.chance(0.15)) policy.keep_awaiting_eval = draw.between(1, 2);
  if (draw.chance(0.1)) policy.keep_every_steps = draw.one_of({20, 30});
  return policy;
}

void draw_surroundings(Draw& draw, Workload& workload) {
  struct Place {
    std::string model_dir;
    /// What it would match if it were taken for a pattern or a prefix.
    std::string sibling;
  };
  static const std::vector<Place> places = {{"run[1]", "run1"},
                                            {"run*", "run2"},
                                            {"run?", "runs"},
                                            {"exp/run", "run2"},
                                            {"/data/run/", "run.1"},
                                            {"my runs/é {0}", "é 0"},
                                            {"model.ckpt-5", "model.ckpt-6"}};
  static const std::vector<ForeignEntry> entries = {
      {"model.ckpt-best", ForeignEntryKind::checkpoint},
      {"model.ckpt-10-20260101", ForeignEntryKind::checkpoint},
      {"model.ckpt-1.bak", ForeignEntryKind::checkpoint},
      {"model.ckpt--1", ForeignEntryKind::checkpoint},
      {"model.ckpt-", ForeignEntryKind::directory},
      {"model.ckpt-1", ForeignEntryKind::symlink},
      {"model.ckpt-2", ForeignEntryKind::directory},
      {"model.ckpt-3", ForeignEntryKind::file},
      {"model.ckpt-20", ForeignEntryKind::directory},
      {"model.ckpt-30", ForeignEntryKind::symlink},
      {"model.ckpt-99999999999999999999", ForeignEntryKind::directory},
      {"export", ForeignEntryKind::model_dir},
      {"pipeline.config", ForeignEntryKind::file}};
  if (draw.allows("odd model_dir") && draw.chance(0.25)) {
    const Place& place = draw.one_of(places);
    workload.model_dir = place.model_dir;
    workload.others.push_back({"../" + place.sibling, ForeignEntryKind::model_dir});
  }
  if (!draw.allows("others") || !draw.chance(0.3)) return;
  for (std::int64_t count = draw.between(1, 3); count > 0; --count) {
    const ForeignEntry& other = draw.one_of(entries);
    if (std::ranges::count(workload.others, other.name, &ForeignEntry::name) == 0) {
      workload.others.push_back(other);
    }
  }
}

/// Adds ops one at a time, mostly about steps that have been saved.
class OpDrawer {
 public:
  OpDrawer(Draw& draw, const RetentionPolicy& policy)
      : draw_(draw),
        keep_(policy.keep_checkpoint_max),
        // Some strides make steps of differing lengths, which sort otherwise as text.
        stride_(draw.one_of({10, 10, 10, 4, 40})),
        step_(draw.chance(0.15) ? -stride_ : 0),
        metric_(policy.best_exporter_metric.empty() || draw.chance(0.1)
                    ? draw.one_of({"auc", "loss"})
                    : policy.best_exporter_metric) {
    const int evals = policy.exporter_type == ExporterType::best || policy.keep_awaiting_eval > 0;
    // As real trainers do, some runs evaluate each checkpoint when they have saved it.
    evaluates_each_ = evals != 0 && draw.chance(0.4);
    add_kind("", 30, [this] { go_on(); });
    add_kind("save again", 4,
             [this] { save(draw_.chance(0.4) ? saved_.back() : contested_step()); });
    add_kind("resume from older", 3, [this] { go_back(); });
    add_kind("eval", 1 + 14 * evals, [this] { evaluate(Actor::trainer); });
    add_kind("evaluator", 1 + 12 * evals, [this] { evaluate(Actor::evaluator); });
    add_kind("prune", 4, [this] { ops_.insert(ops_.end(), draw_.small(1, 4), {Verb::prune}); });
    add_kind("wait", 10, [this] { ops_.push_back({Verb::wait}); });
    add_kind("wait for calls", 3, [this] {
      ops_.push_back({draw_.one_of({Verb::wait_for_prune, Verb::wait_for_save})});
    });
    add_kind("pin", 8, [this] { pin(); });
    add_kind("restore", 3, [this] { restore(Actor::trainer); });
    add_kind("reader", 5, [this] { restore(Actor::reader); });
    add_kind("outrun reader", 3, [this] { outrun_reader(); });
    add_kind("lookups", 4, [this] {
      ops_.push_back({draw_.one_of({Verb::latest, Verb::best, Verb::dataloader_state}),
                      std::nullopt, draw_.one_of({Actor::trainer, Actor::trainer, Actor::reader})});
    });
    add_kind("close", 2, [this] { ops_.push_back({Verb::close}); });
    add_kind("throw", 2, [this] { ops_.push_back({Verb::throw_error}); });
    add_kind("crash", 3,
             [this] { ops_.push_back({draw_.one_of({Verb::kill, Verb::power_loss})}); });
    if (draw.chance(0.25)) add_kind("other job", 20, [this] { act_as_other_job(); });
  }

  /// Plain saves, and then `others` ops of any kind.
  std::vector<Op> draw_ops(std::int64_t saves, std::int64_t others) {
    save(step_ + stride_);
    while (--saves > 0) go_on();
    return with_more(others);
  }

  /// `ops`, which have a save, and then `others` ops of any kind.
  std::vector<Op> draw_after(std::vector<Op> ops, std::int64_t others) {
    ops_ = std::move(ops);
    for (const Op& op : ops_) {
      if (op.verb == Verb::eval && op.metrics.front().first != kSecondMetric) {
        metric_ = op.metrics.front().first;
      }
      if (op.verb > Verb::save_async) continue;
      saved_.push_back(*op.step);
      step_ = std::max(step_, *op.step);
    }
    evaluated_ = saved_.size() - 1;
    return with_more(others);
  }

  std::vector<Op> draw_chase(Tempo tempo) {
    churn_weights_ = draw_.one_of<std::vector<int>>(
        {{1, 0, 0, 0}, {2, 1, 1, 1}, {1, 4, 1, 0}, {1, 1, 6, 0}, {0, 0, 1, 3}});
    const Op pause{tempo == Tempo::calls ? Verb::wait_for_prune : Verb::wait};
    // From 80 on, steps soon gain a digit, and so come behind a listing's cursor.
    save(draw_.chance(0.5) ? 80 : step_ + stride_);
    for (std::int64_t count = draw_.between(0, 2); count > 0; --count) churn();
    if (draw_.chance(0.5)) ops_.push_back({Verb::wait_for_prune});
    const std::optional<Step> other_step = start_slow_call();
    const bool is_long = draw_.chance(0.15);
    const double pauses = draw_.one_of({0.5, 0.9, 1.0});
    const bool pins = draw_.chance(0.08);
    for (auto count = is_long ? draw_.between(10, 24)
                              : draw_.between(1, 4) + std::int64_t(keep_) - 1;
         count > 0; --count) {
      const Step oldest = saved_[saved_.size() - std::min(keep_, saved_.size())];
      churn();
      if (pins) ops_.insert(ops_.end(), {{Verb::pin, oldest}, {Verb::unpin, oldest}});
      if (draw_.chance(other_step ? 0.25 : 0.08)) start_reader();
      if (draw_.chance(pauses)) ops_.push_back(pause);
    }
    if (other_step && draw_.chance(0.6)) revisit(*other_step);
    return with_more(draw_.chance(0.3) ? draw_.between(1, 3) : 0);
  }

 private:
  /// A save of a higher step, of the latest again, of one that has just expired, or of any.
  void churn() {
    const Step expired = saved_[saved_.size() - 1 - std::min(keep_, saved_.size() - 1)];
    const std::array steps{step_ + stride_, saved_.back(),
                           expired == saved_.back() ? step_ + stride_ : expired,
                           draw_.between(0, 99)};
    save(steps[draw_.weighted(churn_weights_)]);
    while (evaluates_each_ && evaluated_ < saved_.size()) evaluate(Actor::trainer);
  }

  /// Returns the step, if the call is a save.
  std::optional<Step> start_slow_call() {
    const std::size_t kind = draw_.weighted({12, 4, 4});
    if (kind == 0) start_reader();
    if (kind == 1) ops_.push_back({Verb::prune, std::nullopt, Actor::other_job});
    if (kind != 2) return std::nullopt;
    const Step step = draw_.one_of({some_step(), step_ + stride_, step_ + 50 * stride_});
    ops_.push_back({Verb::save, step, Actor::other_job});
    return step;
  }

  void start_reader() {
    const std::array verbs{Verb::latest, Verb::restore, Verb::dataloader_state, Verb::best};
    const Verb verb = verbs[draw_.weighted({3, 5, 2, evaluates_each_ ? 8 : 1})];
    if (verb != Verb::restore || draw_.chance(0.5))
      return ops_.push_back({verb, std::nullopt, Actor::reader});
    ops_.push_back(
        {draw_.one_of({Verb::restore, Verb::restore_by_path}), saved_.back(), Actor::reader});
  }

  /// Shows whether the job has learned of the other job's save: it must void this result.
  void revisit(Step step) {
    ops_.insert(ops_.end(),
                {{Verb::wait},
                 {Verb::eval, step, Actor::trainer, {{metric_, draw_.one_of({0.0, 1.0})}}},
                 {Verb::wait_for_prune}});
    if (draw_.chance(0.5)) go_on();
    save(step);
    go_on();
    ops_.push_back({Verb::best});
  }

  std::vector<Op> with_more(std::int64_t count) {
    for (; count > 0; --count) kinds_[draw_.weighted(weights_)]();
    return std::move(ops_);
  }

  void go_on() {
    save(step_ + stride_);
    while (evaluates_each_ && evaluated_ < saved_.size()) evaluate(Actor::trainer);
  }

  void add_kind(std::string_view feature, int weight, std::function<void()> add) {
    if (!feature.empty() && !draw_.allows(feature)) return;
    weights_.push_back(weight);
    kinds_.push_back(std::move(add));
  }

  /// Mostly a recent one.
  Step some_step() { return saved_[saved_.size() - 1 - draw_.small(0, std::ssize(saved_) - 1)]; }

  void save(Step step) {
    const bool in_background = draw_.allows("async") && draw_.chance(0.2);
    ops_.push_back({in_background ? Verb::save_async : Verb::save, step});
    saved_.push_back(step);
    step_ = std::max(step_, step);
  }

  void go_back() {
    step_ = draw_.one_of(saved_);
    ops_.push_back({Verb::restore, step_});
    // Off the old stride, later steps stay in place with nothing to replace them.
    save(step_ + (draw_.chance(0.5) ? stride_ : 1));
  }

  void evaluate(Actor actor) {
    // An evaluator works through the saves in order, and may fall behind.
    const bool in_order = evaluated_ < saved_.size() && draw_.chance(0.7);
    Op op{Verb::eval, in_order ? saved_[evaluated_++] : some_step(), actor};
    const bool odd = draw_.allows("odd values") && draw_.chance(0.25);
    const double value = odd ? draw_.one_of<double>({NAN, NAN, NAN, INFINITY, -INFINITY})
                             : static_cast<double>(draw_.between(1, 5)) / 8;
    op.metrics = {{metric_, value}};
    if (draw_.allows("several metrics") && draw_.chance(0.15)) {
      if (draw_.chance(0.4)) op.metrics.clear();
      op.metrics.emplace_back(kSecondMetric, 0.5);
    }
    if (actor == Actor::evaluator && draw_.allows("odd lines")) {
      op.style = static_cast<LineStyle>(draw_.weighted({8, 2, 3, 1, 1, 2}));
    }
    ops_.push_back(std::move(op));
  }

  void pin() {
    if (!pinned_.empty() && draw_.chance(0.5)) {
      ops_.push_back({Verb::unpin, pinned_.back()});
      return pinned_.pop_back();
    }
    const Step step = contested_step();
    ops_.push_back({Verb::pin, step});
    if (draw_.chance(0.6)) return pinned_.push_back(step);
    // As an export holds one: for a while in which nothing else asks for a pass.
    ops_.insert(ops_.end(), {{Verb::wait}, {Verb::unpin, step}, {Verb::wait}});
  }

  /// For a call that races with a pass. It matters most on a checkpoint that has just expired, so
  /// this may add the save that makes one expire.
  Step contested_step() {
    if (keep_ == 0 || keep_ > saved_.size() || draw_.chance(0.5)) return some_step();
    const Step step = saved_[saved_.size() - keep_];
    save(step_ + stride_);
    // By then the pass is over, unless it has stalled.
    if (draw_.chance(0.4)) ops_.push_back({Verb::wait});
    return step;
  }

  void restore(Actor actor) {
    const std::optional<Step> step =
        draw_.chance(0.6) ? std::optional(contested_step()) : std::nullopt;
    ops_.push_back(
        {step && draw_.chance(0.3) ? Verb::restore_by_path : Verb::restore, step, actor});
  }

  /// A reader looks for the latest checkpoint, while that is replaced or goes and returns.
  void outrun_reader() {
    const Step latest = saved_.back();
    ops_.push_back({draw_.one_of({Verb::latest, Verb::restore}), std::nullopt, Actor::reader});
    for (std::int64_t count = draw_.between(1, 3); count > 0; --count) {
      ops_.insert(ops_.end(), draw_.small(0, 4), {Verb::wait});
      save(draw_.chance(0.5) ? latest : step_ + stride_);
    }
  }

  void act_as_other_job() {
    if (draw_.chance(0.2)) return ops_.push_back({Verb::prune, std::nullopt, Actor::other_job});
    const Step step = draw_.chance(0.5) ? contested_step() : step_ + draw_.between(1, stride_);
    ops_.push_back({Verb::save, step, Actor::other_job});
    // Otherwise this job's next saves soon make that one expire, and its loss would not show.
    if (draw_.chance(0.3)) ops_.push_back({Verb::wait_for_prune});
  }

  Draw& draw_;
  std::size_t keep_;
  Step stride_;
  Step step_;
  std::string metric_;
  std::vector<int> weights_;
  std::vector<int> churn_weights_;
  std::vector<std::function<void()>> kinds_;
  std::vector<Op> ops_;
  std::vector<Step> saved_;
  std::vector<Step> pinned_;
  std::size_t evaluated_ = 0;
  bool evaluates_each_ = false;
};

/// The manager changes its ways past certain sizes: of a write, a page of a listing, a batch of
/// deletes, the eval file, and the number of checkpoints. A few slow runs cross each.
enum class Size : std::uint8_t { usual, many_ops, many_saves, large_files, many_files };

void draw_ops_of_size(Draw& draw, Size size, Workload& workload) {
  std::int64_t saves = 1;
  std::int64_t others = 2 + draw.small(0, 16);
  switch (size) {
    case Size::usual:
      break;
    case Size::many_ops:
      others = draw.between(20, 50);
      break;
    case Size::many_saves:
      saves = draw.between(33, 40);
      workload.ranks = 1;
      if (draw.chance(0.5)) {
        workload.retention.keep_checkpoint_max = draw.between(31, 34);
      } else {
        workload.retention.keep_every_steps = 2;
      }
      break;
    case Size::large_files:
      workload.file_bytes = draw.chance(0.8) ? draw.between(60'000, 140'000)
                                             : draw.between(1 << 20, (2 << 20) + 4000);
      workload.block_bytes = draw.one_of({4096, 100'000, 1 << 20});
      others = draw.between(1, 5);
      break;
    case Size::many_files:
      workload.ranks = 1;
      workload.files_per_rank = draw.between(995, 1010);
      workload.others.clear();
      others = draw.between(1, 3);
  }
  workload.ops = OpDrawer(draw, workload.retention).draw_ops(saves, others);
  // What the last passes left unsynced matters only if power is lost before the next fsync.
  if (draw.allows("crash") && draw.chance(0.2)) {
    workload.ops.insert(workload.ops.end(), {{Verb::wait}, {Verb::power_loss}});
  }
}

}  // namespace

Workload draw_workload(Draw& draw) {
  Workload workload;
  workload.ranks = 1 + static_cast<int>(draw.weighted({8, 9, 2, 1}));
  workload.retention = draw_retention(draw);
  if (draw.chance(0.25)) {
    workload.file_bytes = draw.one_of({0, 1, 16, 50});
    workload.block_bytes = draw.one_of({16, 64});
  }
  if (draw.chance(0.05)) workload.files_per_rank = draw.between(2, 3);
  draw_surroundings(draw, workload);
  draw_ops_of_size(draw, static_cast<Size>(draw.weighted({1942, 40, 4, 10, 4})), workload);
  return workload;
}

Workload draw_chase_workload(Draw& draw, Tempo tempo) {
  Workload workload;
  workload.retention = draw_retention(draw);
  RetentionPolicy& policy = workload.retention;
  policy.keep_checkpoint_max = draw.chance(0.75) ? 1 : draw.one_of({2, 5});
  if (draw.chance(0.7)) policy.keep_awaiting_eval = 0;
  // An old checkpoint that stays makes a stale answer possible, and fills a listing's first page.
  if (draw.chance(0.25)) policy.keep_every_steps = draw.one_of({20, 40, 80});
  workload.ops = OpDrawer(draw, policy).draw_chase(tempo);
  if (draw.chance(0.15)) {
    const auto slow =
        std::ranges::find_if(workload.ops, [](const Op& op) { return op.actor != Actor::trainer; });
    const auto latest = std::find_if(std::reverse_iterator(slow), workload.ops.rend(),
                                     [](const Op& op) { return op.verb <= Verb::save_async; });
    workload.others.push_back(
        {fmt::format("model.ckpt-{}", *latest->step), ForeignEntryKind::directory});
  }
  return workload;
}

void redraw_last_ops(Draw& draw, Workload& workload) {
  workload.ops.resize(workload.ops.size() - draw.small(0, std::ssize(workload.ops) - 1));
  workload.ops = OpDrawer(draw, workload.retention).draw_after(workload.ops, draw.small(1, 6));
}

}  // namespace derail::props::checkpoint
