// The half of EngineCore that reads and restores state.

#include "model/zero/state.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <numeric>
#include <tuple>

#include "model/env/error.h"
#include "model/env/hash.h"
#include "model/env/probe.h"
#include "model/text/words.h"
#include "model/zero/core.h"
#include "model/zero/message.h"

namespace derail {
namespace {

constexpr std::string_view kOwnGenerator = "engine";

std::string default_generator_name(const at::Generator& generator) {
  return "default_" + c10::DeviceTypeName(generator.device().type(), /*lower_case=*/true);
}

/// The finaliser of SplitMix64.
std::uint64_t mix(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

at::Tensor host_floats(const at::Tensor& values) { return values.cpu().to(at::kFloat); }

void add_pieces(std::vector<Piece>& pieces, StateKind kind, const Shard& shard,
                const std::vector<Span>& spans) {
  for (const Span& span : spans) {
    pieces.push_back({span.parameter, kind, span.first, shard.view(span)});
  }
}

void add_gradient_pieces(std::vector<Piece>& pieces, const Layout& layout,
                         const Gradients& gradients) {
  if (gradients.holding() == Gradients::Holding::nothing) return;
  const bool local = gradients.holding() == Gradients::Holding::local;
  for (const Bucket& bucket : layout.buckets) {
    if (!layout.group_of(bucket).trainable) continue;
    add_pieces(pieces, StateKind::gradient, gradients.shard(bucket),
               local ? bucket.spans : spans_within(bucket, bucket.own));
  }
}

void sort_pieces(std::vector<Piece>& pieces) {
  std::ranges::sort(pieces, {}, [](const Piece& piece) {
    return std::tuple(piece.parameter, piece.kind, piece.first);
  });
}

std::vector<NamedTensor> detached(const std::vector<NamedTensor>& buffers) {
  std::vector<NamedTensor> result;
  result.reserve(buffers.size());
  for (const auto& [name, values] : buffers) result.push_back({name, values.detach()});
  return result;
}

/// The saved parameters, in the order of `ours`.
std::vector<ParameterInfo> match_parameters(const std::vector<ParameterInfo>& ours,
                                            const std::vector<ParameterInfo>& saved) {
  const auto refuse = [](const std::string& name, const std::string& cause) {
    return UsageError(fmt::format("the checkpoint is of another model: parameter \"{}\" {}.",
                                  shortened(name, 200), cause));
  };
  std::map<std::string_view, const ParameterInfo*> unmatched;
  for (const ParameterInfo& info : saved) unmatched.emplace(info.name, &info);
  std::vector<ParameterInfo> matched;
  for (const ParameterInfo& info : ours) {
    const auto found = unmatched.find(info.name);
    if (found == unmatched.end()) throw refuse(info.name, "is not in it");
    const ParameterInfo& theirs = *found->second;
    if (theirs.shape != info.shape) {
      throw refuse(info.name,
                   fmt::format("has shape {} there and {} here", theirs.shape, info.shape));
    }
    if (theirs.trainable != info.trainable) {
      throw refuse(info.name, fmt::format("is frozen {}. Load the weights alone to fine-tune",
                                          info.trainable ? "there, not here" : "here, not there"));
    }
    matched.push_back(theirs);
    unmatched.erase(found);
  }
  if (!unmatched.empty()) throw refuse(unmatched.begin()->second->name, "is not in this module");
  return matched;
}

void require_same_training(const EngineConfig& config, const StateSummary& saved) {
  const auto describe = [](int moments) {
    if (moments == 0) return "SGD without momentum";
    return moments == 1 ? "SGD with momentum" : "Adam or AdamW";
  };
  const int moments = moment_count(config.optimizer);
  if (saved.moments != moments) {
    throw UsageError(fmt::format(
        "the checkpoint was trained with {}, and the config asks for {}. Change the optimizer "
        "back, or load the weights alone.",
        describe(saved.moments), describe(moments)));
  }
  if (saved.progress.window.held > 0 &&
      saved.gradient_accumulation_steps != config.gradient_accumulation_steps) {
    throw UsageError(fmt::format(
        "the checkpoint holds an open accumulation window under gradient_accumulation_steps {}, "
        "and the config has {}. Resume with {} until the next update, and change it there.",
        saved.gradient_accumulation_steps, config.gradient_accumulation_steps,
        saved.gradient_accumulation_steps));
  }
}

at::Tensor state_of(at::Generator generator) {
  const std::lock_guard lock(generator.mutex());
  return generator.get_state();
}

void restore_generator(at::Generator& generator, std::string_view name,
                       const std::vector<NamedTensor>& saved) {
  const auto found = std::ranges::find(saved, name, &NamedTensor::name);
  if (found == saved.end()) return;
  const std::lock_guard lock(generator.mutex());
  try {
    generator.set_state(found->values);
  } catch (const c10::Error& error) {
    throw Error(fmt::format("the saved random generator \"{}\" cannot be restored: {}", name,
                            error.what_without_backtrace()));
  }
}

}  // namespace

std::size_t EngineCore::index_of(std::string_view name) const {
  std::vector<std::string_view> names;
  for (const ParameterInfo& info : context_.module.infos) {
    if (info.name == name || std::ranges::count(info.aliases, name) > 0) return names.size();
    names.emplace_back(info.name);
  }
  throw UsageError(unknown_word("parameter", name, names));
}

at::Tensor EngineCore::master_weights(std::string_view name) const {
  require_no_pass("master_weights()");
  require_sound("master_weights()");
  const std::size_t parameter = index_of(name);
  const auto buckets = context_.layout.buckets_in(context_.layout.placements[parameter].buckets);
  const auto for_each_span_of = [&](int rank, const auto& visit) {
    for (const Bucket& bucket : buckets) {
      for (const Span& span : spans_within(bucket, slot_of(bucket, rank, context_.world_size))) {
        if (span.parameter == parameter) visit(bucket, span);
      }
    }
  };
  std::vector<float> own;
  for_each_span_of(context_.rank, [&](const Bucket& bucket, const Span& span) {
    const at::Tensor values = host_floats(weights_.master(bucket).view(span));
    own.insert(own.end(), values.const_data_ptr<float>(),
               values.const_data_ptr<float>() + span.size);
  });
  at::Tensor result = at::empty(context_.module.infos[parameter].shape, at::kFloat);
  const auto place = [&](int rank, std::span<const float> rest) {
    for_each_span_of(rank, [&](const Bucket&, const Span& span) {
      if (std::cmp_less(rest.size(), span.size)) {
        throw UsageError("the ranks called master_weights() for different parameters.");
      }
      std::copy_n(rest.begin(), span.size, result.data_ptr<float>() + span.first);
      rest = rest.subspan(span.size);
    });
  };
  exchange_numbers(context_.collectives, "master weights", own, place);
  return result;
}

std::uint64_t EngineCore::weights_digest() const {
  require_no_pass("weights_digest()");
  require_sound("weights_digest()");
  // A sum over elements, each hashed with its place, does not depend on who holds which.
  std::uint64_t own = 0;
  for (const Bucket& bucket : context_.layout.buckets) {
    const at::Tensor values = host_floats(weights_.master(bucket).view(bucket.own));
    for (const Span& span : spans_within(bucket, bucket.own)) {
      const float* data = values.const_data_ptr<float>() + (span.offset - bucket.own.offset);
      const std::uint64_t place =
          hash_bytes(context_.module.infos[span.parameter].name) + span.first;
      for (std::int64_t index = 0; index < span.size; ++index) {
        own += mix(mix(place + index) ^ std::bit_cast<std::uint32_t>(data[index]));
      }
    }
  }
  std::uint64_t digest = 0;
  exchange_numbers<std::uint64_t>(context_.collectives, "weights digest", {own},
                                  [&](int, std::span<const std::uint64_t> theirs) {
                                    digest += std::reduce(theirs.begin(), theirs.end());
                                  });
  return digest;
}

void EngineCore::seed_generators() {
  std::uint64_t seed = context_.config.seed;
  for (const std::int64_t value :
       {std::int64_t{context_.rank}, context_.progress.counters.micro_steps}) {
    seed = mix(mix(seed) + value + 1);
  }
  generator_.set_current_seed(seed);
  if (default_generator_) {
    const std::lock_guard lock(default_generator_->mutex());
    default_generator_->set_current_seed(mix(seed));
  }
}

void EngineCore::adopt_default_generator() {
  const at::Tensor own_state = state_of(generator_);
  default_generator_ = at::globalContext().defaultGenerator(context_.module.device);
  seed_generators();
  generator_.set_state(own_state);
}

std::vector<Piece> EngineCore::pieces(Extent Bucket::* extent, int moments) const {
  std::vector<Piece> result;
  for (const Bucket& bucket : context_.layout.buckets) {
    const std::vector<Span> spans = spans_within(bucket, bucket.*extent);
    add_pieces(result, StateKind::weights, weights_.master(bucket), spans);
    if (!context_.layout.group_of(bucket).trainable) continue;
    if (moments >= 1) {
      add_pieces(result, StateKind::first_moment, updater_.first_moment(bucket), spans);
    }
    if (moments >= 2) {
      add_pieces(result, StateKind::second_moment, updater_.second_moment(bucket), spans);
    }
  }
  if (context_.progress.window.held > 0) add_gradient_pieces(result, context_.layout, gradients_);
  sort_pieces(result);
  return result;
}

EngineState EngineCore::state() const {
  require_at_rest("saving");
  const EngineConfig& config = context_.config;
  const int moments = moment_count(config.optimizer);
  EngineState state{
      .summary = {.world_size = context_.world_size,
                  .stage = config.stage,
                  .gradient_accumulation_steps = config.gradient_accumulation_steps,
                  .dtype = config.dtype,
                  .moments = moments,
                  .progress = context_.progress,
                  .gradients_are_local = gradients_.holding() == Gradients::Holding::local,
                  .parameters = context_.module.infos},
      .rank = context_.rank,
      .pieces = pieces(&Bucket::own, moments),
      .buffers = detached(context_.module.buffers),
      .generators = {{std::string(kOwnGenerator), state_of(generator_)}}};
  for (std::size_t index = 0; index < state.summary.parameters.size(); ++index) {
    state.summary.parameters[index].step = updater_.steps()[index];
    state.summary.parameters[index].used = gradients_.used()[index];
  }
  if (default_generator_) {
    state.generators.push_back(
        {default_generator_name(*default_generator_), state_of(*default_generator_)});
  }
  return state;
}

RestoreTargets EngineCore::start_over(const Progress& progress, std::vector<std::int64_t> steps,
                                      int moments) {
  condition_ = Condition::restoring;
  context_.progress = progress;
  gradient_norm_.reset();
  if (progress.window.held > 0) gradients_.fill_with_zeros();
  updater_.reset(std::move(steps), moments);
  for (const at::Tensor& parameter : context_.module.parameters) {
    parameter.unsafeGetTensorImpl()->bump_version();
  }
  return {.parameters = context_.module.infos,
          .pieces = pieces(&Bucket::kept, moments),
          .buffers = detached(context_.module.buffers)};
}

void EngineCore::require_restorable() const {
  require_no_pass("a restore");
  if (in_no_sync_) throw UsageError("a restore is not allowed inside no_sync.");
}

RestoreTargets EngineCore::begin_restore(const StateSummary& saved) {
  require_restorable();
  const EngineConfig& config = context_.config;
  const StateSummary adapted = parts_.adapt_saved(context_, saved);
  const auto parameters = match_parameters(context_.module.infos, adapted.parameters);
  require_same_training(config, adapted);

  const bool same_ranks = saved.world_size == context_.world_size && saved.stage == config.stage &&
                          saved.gradient_accumulation_steps == config.gradient_accumulation_steps;
  const bool holds = adapted.progress.window.held > 0;
  const bool own_gradients = holds && same_ranks && saved.gradients_are_local && config.stage <= 1;
  std::vector<std::int64_t> steps;
  std::vector<bool> used;
  for (const ParameterInfo& info : parameters) {
    steps.push_back(info.step);
    used.push_back(holds && info.used && info.trainable);
  }
  using enum Gradients::Holding;
  gradients_.restore(own_gradients ? local : holds ? reduced : nothing, std::move(used));
  if (holds && !same_ranks) probe<"engine: an open window was resharded">();

  RestoreTargets targets = start_over(adapted.progress, std::move(steps), adapted.moments);
  targets.same_ranks = same_ranks;
  targets.own_gradients = own_gradients;
  targets.gradient_factor = context_.world_size * adapted.progress.loss_scale.scale /
                            (saved.world_size * saved.progress.loss_scale.scale);
  return targets;
}

RestoreTargets EngineCore::begin_load_weights() {
  require_restorable();
  gradients_.clear();
  return start_over({.loss_scale = initial_loss_scale(context_.config)},
                    std::vector<std::int64_t>(context_.module.infos.size()), /*moments=*/0);
}

void EngineCore::finish_restore(const std::vector<NamedTensor>& generators) {
  if (condition_ != Condition::restoring) {
    throw UsageError("finish_restore() needs begin_restore() or begin_load_weights() before it.");
  }
  condition_ = Condition::broken;
  std::vector<std::unique_ptr<Work>> leaving;
  for (const Bucket& bucket : context_.layout.buckets) {
    weights_.round_master_to_working(bucket);
    if (auto work = weights_.publish(bucket)) leaving.push_back(std::move(work));
  }
  for (const auto& work : leaving) work->wait();
  refresh_gathered();

  seed_generators();
  restore_generator(generator_, kOwnGenerator, generators);
  if (default_generator_) {
    restore_generator(*default_generator_, default_generator_name(*default_generator_), generators);
  }
  condition_ = Condition::sound;
}

}  // namespace derail
