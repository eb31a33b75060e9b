#include "model/zero/core.h"

#include <ATen/CPUGeneratorImpl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <ranges>

#include "model/env/error.h"
#include "model/env/hash.h"
#include "model/env/probe.h"
#include "model/zero/message.h"

namespace derail {
namespace {

/// Ranks that differ in these would post collectives that do not match.
void require_same_setup(Peers& peers, const EngineConfig& config, const ModuleContents& module) {
  std::string tensors;
  for (const ParameterInfo& info : module.infos) {
    fmt::format_to(std::back_inserter(tensors), "{} {} {}\n", info.name, info.shape,
                   info.trainable);
  }
  for (const auto& [name, buffer] : module.buffers) {
    fmt::format_to(std::back_inserter(tensors), "{} {} {}\n", name, buffer.sizes().vec(),
                   c10::toString(buffer.scalar_type()));
  }
  const std::string settings =
      fmt::format("{} {} {} {} {} {} {} {} {} {} {} {} {}", config.stage,
                  config.gradient_accumulation_steps, config.managed_gradient_accumulation,
                  dtype_name(config.dtype), dtype_name(config.accumulation_dtype()),
                  dtype_name(config.communication_dtype()), config.reduce_bucket_size,
                  config.allgather_bucket_size, config.stage3_param_persistence_threshold,
                  config.gradient_clipping, config.optimizer.lr, initial_loss_scale(config).scale,
                  config.buffer_dtype ? dtype_name(*config.buffer_dtype) : "");
  std::vector<std::uint64_t> first;
  const auto compare = [&](int rank, std::span<const std::uint64_t> theirs) {
    if (rank == 0) first.assign(theirs.begin(), theirs.end());
    if (std::ranges::equal(theirs, first)) return;
    throw UsageError(fmt::format(
        "rank {} and rank 0 differ in {}. Every rank must make the same engine.", rank,
        !std::ranges::equal(theirs | std::views::take(1), first | std::views::take(1))
            ? "the names, shapes, dtypes or requires_grad of their parameters or buffers"
            : "stage, accumulation, dtypes, bucket sizes, clipping, lr or loss scale"));
  };
  exchange_numbers<std::uint64_t>(peers, "engine setup",
                                  {hash_bytes(tensors), hash_bytes(settings)}, compare);
}

EngineContext make_context(const torch::nn::Module& module, EngineConfig config,
                           Collectives& collectives) {
  validate(config);
  EngineContext context{std::move(config), collectives, collectives.rank(),
                        collectives.world_size(), read_module(module)};
  require_same_setup(collectives, context.config, context.module);
  std::vector<ParameterOutline> outlines;
  for (std::size_t index = 0; index < context.module.infos.size(); ++index) {
    const ParameterInfo& info = context.module.infos[index];
    const std::size_t dot = info.name.rfind('.');
    outlines.push_back({info.name.substr(0, dot == std::string::npos ? 0 : dot),
                        context.module.parameters[index].numel(), info.trainable});
  }
  context.layout = plan_layout(outlines, context.config, context.rank, context.world_size);
  context.progress.loss_scale = initial_loss_scale(context.config);
  return context;
}

/// What the ranks learn from each other before an update.
struct Agreement {
  std::vector<std::int64_t> tallies;
  /// By parameter: whether any rank has a gradient for it.
  std::vector<bool> used;
  /// Rank 0's.
  std::vector<std::size_t> completion_order;
};

Agreement agree_on_update(Peers& peers, Gradients& gradients) {
  constexpr std::size_t kBits = 63;
  const std::vector<bool>& used = gradients.used();
  std::vector<std::int64_t> report = gradients.reduce_and_measure();
  const std::size_t used_at = report.size();
  const std::size_t order_at = used_at + (used.size() + kBits - 1) / kBits;
  report.resize(order_at);
  for (std::size_t index = 0; index < used.size(); ++index) {
    if (used[index]) report[used_at + index / kBits] |= std::int64_t{1} << (index % kBits);
  }
  if (peers.rank() == 0) {
    const std::vector<std::size_t>& order = gradients.completion_order();
    report.insert(report.end(), order.begin(), order.end());
  }

  Agreement agreement;
  agreement.tallies.reserve(used_at * peers.world_size());
  const auto add = [&](int rank, std::span<const std::int64_t> theirs) {
    if (rank == 0) agreement.completion_order.assign(theirs.begin() + order_at, theirs.end());
    agreement.tallies.insert(agreement.tallies.end(), theirs.begin(), theirs.begin() + used_at);
    for (std::size_t word = used_at; word < order_at; ++word) report[word] |= theirs[word];
  };
  exchange_numbers(peers, "gradient statistics", report, add);
  for (std::size_t index = 0; index < used.size(); ++index) {
    agreement.used.push_back(((report[used_at + index / kBits] >> (index % kBits)) & 1) != 0);
  }
  if (agreement.used != used) probe<"engine: only other ranks used a parameter">();
  return agreement;
}

}  // namespace

EngineCore::EngineCore(const torch::nn::Module& module, EngineConfig config,
                       Collectives& collectives, Log& log, EngineParts parts)
    : log_(log),
      parts_(std::move(parts)),
      context_(make_context(module, std::move(config), collectives)),
      weights_(context_),
      gradients_(context_, parts_),
      gatherer_(std::ranges::all_of(context_.layout.groups, &Group::resident)
                    ? nullptr
                    : std::make_unique<Gatherer>(context_, weights_, gradients_)),
      updater_(context_, weights_, gradients_),
      recycler_(context_.config.reduce_bucket_size),
      hooks_(context_.module, [this](std::size_t parameter) { on_gradient(parameter); }),
      generator_(at::detail::createCPUGenerator()) {
  seed_generators();
}

void EngineCore::require_sound(std::string_view call) const {
  if (condition_ == Condition::sound) return;
  throw UsageError(
      fmt::format("{} was refused: {}. Restore a checkpoint, or make a new engine.", call,
                  condition_ == Condition::restoring
                      ? "a restore was begun and not finished, so the engine's state is incomplete"
                      : "an earlier call broke off midway, so the engine's state is incomplete"));
}

void EngineCore::require_no_pass(std::string_view call) const {
  if (pass_ != Pass::none) {
    throw UsageError(fmt::format("{} was called inside a forward or backward pass.", call));
  }
}

void EngineCore::require_at_rest(std::string_view call) const {
  require_no_pass(call);
  require_sound(call);
  if (in_no_sync_) {
    throw UsageError(fmt::format("{} is not allowed inside no_sync. End that scope first.", call));
  }
}

void EngineCore::require_frozen_stay_frozen() const {
  for (std::size_t index = 0; index < context_.module.infos.size(); ++index) {
    const ParameterInfo& info = context_.module.infos[index];
    if (!info.trainable && context_.module.parameters[index].requires_grad()) {
      throw UsageError(
          fmt::format("parameter \"{}\" was frozen when the engine was made, and has no optimizer "
                      "state. Make the engine first, then freeze it for as long as you need.",
                      info.name));
    }
  }
}

void EngineCore::run_pass(Pass pass, const std::function<void()>& body) {
  pass_ = pass;
  try {
    if (gatherer_) gatherer_->begin_pass(pass);
    body();
    if (gatherer_) gatherer_->end_pass();
  } catch (...) {
    if (gatherer_) gatherer_->abandon_pass();
    pass_ = Pass::none;
    throw;
  }
  pass_ = Pass::none;
}

void EngineCore::forward(const std::function<void()>& function) {
  if (pass_ != Pass::none) return function();
  require_sound("forward()");
  run_pass(Pass::forward, function);
}

void EngineCore::backward(const at::Tensor& loss) {
  require_no_pass("backward()");
  require_sound("backward()");
  if (!loss.defined() || loss.numel() != 1 || !loss.is_floating_point()) {
    throw UsageError("backward() needs a loss of one floating-point element. Take its mean().");
  }
  require_frozen_stay_frozen();

  const bool closes = is_boundary(context_.config, context_.progress) && !in_no_sync_;
  condition_ = Condition::broken;
  gradients_.begin_pass(closes);
  // Otherwise their buckets would hold up all later ones until the end of the pass.
  for (const std::size_t parameter : unreachable_parameters(context_.module, loss)) {
    gradients_.add(parameter, {});
  }
  run_pass(Pass::backward, [&] {
    const Recycler::Offer offer(recycler_);
    run_backward(loss, parts_.loss_factor(context_));
    gradients_.stop_waiting();
  });
  gradients_.end_pass();
  recycler_.trim();
  context_.progress = after_backward(context_.progress, closes);
  condition_ = Condition::sound;
}

void EngineCore::on_gradient(std::size_t parameter) {
  const at::Tensor& tensor = context_.module.parameters[parameter];
  if (pass_ != Pass::backward) {
    tensor.mutable_grad().reset();
    throw UsageError(fmt::format(
        "parameter \"{}\" got a gradient outside the engine, where no update would see it. Call "
        "engine.backward(loss), not loss.backward().",
        context_.module.infos[parameter].name));
  }
  at::Tensor gradient = parts_.take_gradient(context_, tensor);
  recycler_.watch(gradient);
  gradients_.add(parameter, std::move(gradient));
  if (gatherer_) {
    gatherer_->offer_gradients();
  } else {
    gradients_.launch(gradients_.ready());
  }
}

void EngineCore::step() {
  require_at_rest("step()");
  const bool updates = step_updates(context_.config, context_.progress);
  if (updates && context_.progress.window.held > 0) {
    condition_ = Condition::broken;
    update();
    condition_ = Condition::sound;
  } else if (updates) {
    probe<"engine: an update found nothing held">();
  }
  context_.progress = after_step(context_.progress, updates);
}

void EngineCore::update() {
  Agreement agreement = agree_on_update(context_.collectives, gradients_);
  gradients_.adopt_order(std::move(agreement.completion_order));
  if (std::ranges::count(agreement.used, true) == 0 &&
      !std::exchange(warned_of_no_gradient_, true)) {
    log_.warn("an update found no gradient on any rank. Was the loss detached, or under no_grad?");
  }

  const UpdatePlan plan =
      parts_.plan_update(context_, parts_.combine_tallies(context_, agreement.tallies));
  if (plan.skip) {
    probe<"engine: an overflow skipped the update">();
    ++context_.progress.counters.skipped_steps;
    if (context_.rank == 0) report_skip(plan.next_loss_scale.scale);
  } else {
    updater_.apply(agreement.used, plan.unscale * plan.clip);
    refresh_gathered();
  }
  ++context_.progress.counters.global_steps;
  context_.progress.loss_scale = plan.next_loss_scale;
  gradient_norm_ = plan.norm;
  parts_.clear_gradients(context_, ClearCause::update, gradients_);
}

void EngineCore::report_skip(double next_scale) {
  const std::int64_t update = context_.progress.counters.global_steps + 1;
  log_.info(fmt::format("update {} was skipped for an inf or NaN gradient; the loss scale is {}",
                        update, next_scale));
  if (loss_scale_is_exhausted(context_.config, context_.progress.loss_scale) &&
      !std::exchange(warned_of_smallest_scale_, true)) {
    log_.warn(fmt::format(
        "update {} overflowed at min_loss_scale ({}), so a lower scale cannot cure it, and every "
        "update may be skipped from here on. Lower the learning rate, or use bf16. This is said "
        "only once.",
        update, context_.config.loss_scale.min_loss_scale));
  }
}

void EngineCore::refresh_gathered() {
  if (!gatherer_) return;
  gatherer_->invalidate();
  if (gather_scopes_ > 0) gatherer_->gather_pinned();
}

void EngineCore::zero_grad(Caller caller, ZeroGradOptions options) {
  require_no_pass("zero_grad()");
  require_sound("zero_grad()");
  const ZeroGradOutcome outcome = parts_.decide_zero_grad(context_, {caller, options.force});
  context_.progress = outcome.progress;
  if (outcome.clears) {
    parts_.clear_gradients(context_, ClearCause::zero_grad, gradients_);
    if (!options.set_to_none) gradients_.fill_with_zeros();
  } else if (!std::exchange(warned_of_zero_grad_, true)) {
    log_.warn(fmt::format(
        "{}.zero_grad() was ignored: it came in the middle of an accumulation window, whose "
        "gradients the next update needs. Pass force to drop them. This is said only once.",
        caller == Caller::engine ? "engine" : "optimizer"));
  }
}

void EngineCore::set_boundary(bool is_boundary) {
  require_no_pass("set_gradient_accumulation_boundary()");
  require_sound("set_gradient_accumulation_boundary()");
  if (!context_.config.managed_gradient_accumulation) {
    throw UsageError(
        "set_gradient_accumulation_boundary() needs managed_gradient_accumulation. Without it, "
        "every step() updates.");
  }
  context_.progress = after_setting_boundary(context_.progress, is_boundary);
}

EngineScope EngineCore::no_sync() {
  require_at_rest("no_sync()");
  in_no_sync_ = true;
  return EngineScope([this] { in_no_sync_ = false; });
}

EngineScope EngineCore::gather(const std::vector<at::Tensor>& parameters) {
  if (pass_ == Pass::none) require_sound("gather()");
  const std::vector<at::Tensor>& known = context_.module.parameters;
  std::vector<std::size_t> layers;
  for (const at::Tensor& parameter : parameters) {
    const auto found =
        std::ranges::find_if(known, [&](const at::Tensor& one) { return one.is_same(parameter); });
    if (found == known.end()) {
      if (parameter.defined() && !parameter.is_floating_point()) continue;
      throw UsageError("gather() was given a tensor that is no parameter of this engine's module.");
    }
    const std::size_t group = context_.layout.placements[found - known.begin()].group;
    if (!context_.layout.groups[group].resident) layers.push_back(group);
  }
  if (!gatherer_) return EngineScope(nullptr);
  ++gather_scopes_;
  gatherer_->pin(layers);
  EngineScope scope([this, layers] {
    --gather_scopes_;
    gatherer_->unpin(layers);
  });
  gatherer_->gather_pinned();
  return scope;
}

}  // namespace derail
