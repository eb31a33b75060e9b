#include "props/suites/zero/play.h"

#include <ATen/core/Generator.h>
#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "model/checkpoint/parts.h"
#include "model/checkpoint/tensor/engine_checkpoint.h"
#include "model/env/tensor/bytes.h"
#include "model/zero/engine.h"
#include "model/zero/parts.h"
#include "model/zero/state.h"
#include "props/suites/zero/invariants.h"
#include "props/suites/zero/model.h"
#include "props/suites/zero/story.h"
#include "sim/tensor/ranks.h"

namespace derail::props {
namespace {

/// Counts the warnings that name `force`, and passes every message on.
class WarningCounter final : public Log {
 public:
  explicit WarningCounter(Log& log) : log_(log) {}

  void write(Severity severity, std::string_view message) noexcept override {
    if (severity == Severity::warning && message.find("force") != std::string_view::npos) ++count_;
    log_.write(severity, message);
  }
  int take_count() { return std::exchange(count_, 0); }

 private:
  Log& log_;
  int count_ = 0;
};

/// What lasts across the restarts of one play.
struct PlayState {
  const ZeroPlan& plan;
  Version version;
  Run& run;
  Transcript transcript;
  /// Each element as its owner last saw it.
  Weights weights;
  /// The restart that the ranks were killed at, and that new ones resume from.
  std::optional<std::size_t> restart;
};

template <typename Parts>
Parts planted(const Run& run) {
  Parts parts;
  run.plant(parts);
  return parts;
}

float value_of(OverflowSpec::Value value) {
  constexpr float kInf = std::numeric_limits<float>::infinity();
  if (value == OverflowSpec::Value::nan) return std::numeric_limits<float>::quiet_NaN();
  return value == OverflowSpec::Value::inf ? kInf : -kInf;
}

/// One process, from its start to the end of the ops or to the next restart.
class Rank {
 public:
  Rank(PlayState& shared, const Env& env, Collectives& collectives)
      : shared_(shared),
        plan_(shared.plan),
        env_(env),
        rank_(collectives.rank()),
        log_(env.log),
        model_(plan_.layout, rank_, c10::Device(shared.run.device())),
        engine_(model_.module(), plan_.workload.config, collectives, log_,
                planted<EngineParts>(shared.run)) {}

  void run(std::optional<std::size_t> resumed) {
    if (resumed) {
      if (plan_.workload.aside == Aside::train_before_restore) train_astray();
      CheckpointManager manager = open_manager();
      if (!restore_engine(manager, engine_)) throw Error("the checkpoint just saved is not there");
    }
    Observation& first =
        (resumed ? shared_.transcript.rows[*resumed] : shared_.transcript.start)[rank_];
    observe(first);
    observe_weights(first);

    const Ops& ops = plan_.workload.ops;
    for (std::size_t index = resumed ? *resumed + 1 : 0; index < ops.size(); ++index) {
      if (rank_ == 0 && shared_.version == Version::as_written) tell(index);
      Observation& observation = shared_.transcript.rows[index][rank_];
      try {
        const std::optional<EngineScope> gathered = make_aside(observation);
        call(index, observation);
      } catch (const UsageError& error) {
        observation.refusal = error.what();
      }
      observe(observation);
      // Inside no_sync the state cannot be read. What a step there moved shows at the next one.
      if (ops[index].kind == OpKind::step && !no_sync_) {
        observation.gradient_norm = engine_.gradient_norm();
        observe_weights(observation);
      }
    }
  }

 private:
  CheckpointManager open_manager() const {
    return {env_,
            {.model_dir = shared_.version == Version::as_written ? "model" : "twin"},
            planted<ManagerParts>(shared_.run)};
  }

  void tell(std::size_t index) const {
    if (std::optional<std::string> line = story_line(plan_, index)) {
      shared_.run.world().note(std::move(*line));
    }
  }

  /// An update, unless the window is long, and the start of the next window.
  void train_astray() {
    constexpr std::int64_t kMostSteps = 8;
    const auto backward = [&] {
      engine_.backward(engine_.run_forward([&] {
        at::Tensor loss = model_.constant().to(at::kFloat).sum();
        for (const at::Tensor& parameter : model_.parameters()) {
          loss = loss.add(parameter.to(at::kFloat).sum());
        }
        return loss;
      }));
    };
    const std::int64_t gas = plan_.workload.config.gradient_accumulation_steps;
    for (std::int64_t step = 0; step < std::min(gas, kMostSteps); ++step) {
      backward();
      engine_.step();
    }
    if (gas > 1) backward();
  }

  std::optional<EngineScope> make_aside(Observation& observation) {
    const std::size_t count = model_.parameters().size();
    const auto read_first = [&](std::size_t parameters) {
      for (std::size_t index = 0; index < parameters; ++index)
        observe_parameter(index, observation);
    };
    const Aside aside = plan_.workload.aside;
    if (aside == Aside::forward || aside == Aside::forward_no_grad) {
      const c10::AutoGradMode mode(aside == Aside::forward);
      engine_.run_forward([&] { read_first(count); });
    } else if (aside == Aside::gather_first) {
      const EngineScope gathered = engine_.gather({model_.parameters().front()});
      read_first(1);
    } else if (aside == Aside::gather || aside == Aside::gather_throughout) {
      EngineScope gathered = engine_.gather();
      read_first(count);
      if (aside == Aside::gather_throughout) return gathered;
    } else if (aside == Aside::read_weights) {
      for (std::size_t index = 0; index < count; ++index) {
        const at::Tensor master = engine_.master_weights(plan_.layout.parameters[index].name);
        observation.seen.push_back({index, derail::hash_tensor(master.to(
                                               props::scalar_type(plan_.workload.config.dtype)))});
      }
      observation.weights_digest = engine_.weights_digest();
    }
    return std::nullopt;
  }

  void call(std::size_t index, Observation& observation) {
    const Op op = plan_.workload.ops[index];
    const bool on_optimizer = op.optimizer && shared_.version != Version::engine_calls_only;
    const ZeroGradOptions options{.force = op.force, .set_to_none = !op.keep};
    shared_.run.world().scheduler().set_activity(std::string(word_of(op)));
    switch (op.kind) {
      case OpKind::backward:
        return backward(plan_.prediction.verdicts[index].micro_batches[0], op.inf, observation);
      case OpKind::step:
        return on_optimizer ? engine_.optimizer().step() : engine_.step();
      case OpKind::zero_grad:
        return on_optimizer ? engine_.optimizer().zero_grad(options) : engine_.zero_grad(options);
      case OpKind::boundary_on:
      case OpKind::boundary_off:
        return engine_.set_gradient_accumulation_boundary(op.kind == OpKind::boundary_on);
      case OpKind::no_sync_begin:
        no_sync_.emplace(engine_.no_sync());
        return;
      case OpKind::no_sync_end:
        return no_sync_.reset();
      case OpKind::restart:
        // A save inside no_sync is refused, and so belongs in the twin as well.
        if (shared_.version != Version::without_restarts || no_sync_) save_and_die(index);
        return;
    }
  }

  void backward(int number, bool inf, Observation& observation) {
    const OverflowSpec& overflow = plan_.workload.overflow;
    MicroBatch batch{.number = number, .rank = rank_};
    if (plan_.one_hot()) {
      batch.factor = plan_.amplitudes[number] *
                     static_cast<double>(plan_.workload.config.gradient_accumulation_steps);
    }
    if (inf && rank_ == overflow.rank) batch.poison = {overflow.element, value_of(overflow.value)};
    engine_.backward(engine_.run_forward([&] {
      at::Tensor loss = model_.loss(batch);
      observe_parameters(number, observation);
      return loss;
    }));
    observation.constant_buffer = model_.constant().item<float>();
    observation.own_state = derail::hash_tensor(
        model_.passes(),
        at::empty({}, at::kLong).random_(engine_.generator()).item<std::int64_t>());
  }

  void save_and_die(std::size_t index) {
    CheckpointManager manager = open_manager();
    save_engine(manager, engine_, engine_.micro_steps());
    // The first rank back kills them all, since by then the checkpoint must be whole.
    sim::World& world = shared_.run.world();
    world.scheduler().throw_if_killed();
    shared_.restart = index;
    world.kill_ranks();
    throw sim::Killed();
  }

  void observe(Observation& observation) {
    observation.zero_grad_warnings = log_.take_count();
    observation.progress = engine_.progress();
    observation.boundary = engine_.is_gradient_accumulation_boundary();
    observation.learning_rate = engine_.learning_rate();
  }

  void observe_parameters(int micro_batch, Observation& observation) const {
    const c10::NoGradGuard no_grad;
    for (const std::size_t layer : plan_.layout.path(rank_, micro_batch)) {
      const auto [weight, bias] = plan_.layout.layers[layer];
      for (const std::size_t index : {weight, bias}) observe_parameter(index, observation);
    }
  }

  void observe_parameter(std::size_t index, Observation& observation) const {
    // The copy is an operator, which is what makes stage 3 gather.
    observation.seen.push_back(
        {index, derail::hash_tensor(model_.parameters()[index].clone().detach())});
  }

  void observe_weights(Observation& observation) const {
    const std::vector<ParameterSpec>& parameters = plan_.layout.parameters;
    const EngineState state = engine_.state();
    for (const Piece& piece : state.pieces) {
      if (piece.kind != StateKind::weights) continue;
      const std::string& name = state.summary.parameters[piece.parameter].name;
      const auto index = static_cast<std::size_t>(
          std::ranges::find(parameters, name, &ParameterSpec::name) - parameters.begin());
      const at::Tensor values = piece.values.to(at::kCPU, at::kFloat);
      std::int64_t element = piece.first;
      for (const float value : std::span(values.const_data_ptr<float>(), values.numel())) {
        float& known = shared_.weights.at(index).at(element);
        if (std::bit_cast<std::uint32_t>(known) != std::bit_cast<std::uint32_t>(value)) {
          observation.changes.push_back({index, element, value});
          known = value;
        }
        ++element;
      }
    }
  }

  PlayState& shared_;
  const ZeroPlan& plan_;
  const Env& env_;
  int rank_;
  WarningCounter log_;
  TestModel model_;
  Engine engine_;
  std::optional<EngineScope> no_sync_;
};

bool stopped_by_fault(Run& run) {
  return std::ranges::any_of(run.world().faults().strikes(),
                             [](sim::Effect effect) { return effect != sim::Effect::delay; });
}

}  // namespace

std::optional<Transcript> play(const ZeroPlan& plan, Version version, Run& run) {
  const Row row(plan.workload.world);
  PlayState shared{.plan = plan,
                   .version = version,
                   .run = run,
                   .transcript = {.start = row, .rows = std::vector(plan.workload.ops.size(), row)},
                   .weights = initial_weights(plan.layout, 0)};
  run.world().note(opening_line(plan, version));
  while (true) {
    const std::optional<std::size_t> resumed = std::exchange(shared.restart, std::nullopt);
    sim::start_tensor_ranks(run.world(), plan.workload.world,
                            [&](const Env& env, Collectives& collectives) {
                              Rank(shared, env, collectives).run(resumed);
                            });
    const sim::Ending ending = run.run_processes();
    if (run.failed()) return std::nullopt;
    if (shared.restart) continue;
    if (run.excuse(Excuse::ranks_stopped_by_fault,
                   !ending.all_returned() && stopped_by_fault(run))) {
      return std::nullopt;
    }
    if (!run.check(kValidCallsSucceed, ending.all_returned(), [&] { return ending.problems(); })) {
      return std::nullopt;
    }
    break;
  }
  for (const std::vector<float>& values : shared.weights) {
    run.world().trace().mix(
        derail::hash_tensor(make_tensor(values, {std::ssize(values)}, at::kFloat)));
  }
  return std::move(shared.transcript);
}

}  // namespace derail::props
