#include "props/cli/train.h"

#include <ATen/Parallel.h>
#include <c10/util/Exception.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "model/backends/c10d/connect.h"
#include "model/backends/local.h"
#include "model/backends/posix.h"
#include "model/backends/storage_for.h"
#include "model/backends/tensor/device.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"
#include "model/zero/config/deepspeed.h"
#include "props/harness/terminal.h"
#include "props/tools/trainer/launch.h"
#include "props/tools/trainer/model_dir.h"
#include "props/tools/trainer/trainer.h"

namespace derail::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kMaxTextBytes = std::uint64_t{4} << 30;

std::string read_text(const std::string& path) {
  std::string text = read_file(*open_posix_storage(), path, kMaxTextBytes);
  if (text.size() < props::kMinTextBytes) {
    throw UsageError(fmt::format("{}: has {}, but training needs at least {}.", path,
                                 counted(text.size(), "byte"), props::kMinTextBytes));
  }
  return text;
}

EngineConfig engine_config(const TrainFlags& flags, int world_size, bool show_notes) {
  if (flags.config.empty()) {
    return {.stage = 2,
            .train_micro_batch_size_per_gpu = 8,
            .gradient_clipping = 1,
            .optimizer = {.lr = 3e-3}};
  }
  // A schedule counts updates, and only the file knows how many steps make one.
  DeepSpeedOptions options{.world_size = world_size};
  const auto gas = read_deepspeed_file(flags.config, options).engine.gradient_accumulation_steps;
  options.total_steps = std::max<std::int64_t>(1, flags.steps / gas);
  const DeepSpeedConfig config = read_deepspeed_file(flags.config, options);
  for (const std::string& note : config.notes) {
    if (show_notes) stderr_log().info(note);
  }
  return config.engine;
}

/// Rewrites the progress line a few times a second.
class Meter {
 public:
  explicit Meter(Step steps) : steps_(steps) {}

  void show(const props::TrainStatus& status) {
    const Duration now = thread_tasks().now();
    const std::chrono::duration<double> elapsed = now - shown_at_;
    if (shown_ && elapsed < 250ms) return;
    if (shown_) {
      props::show_progress(fmt::format("step {}/{}  loss {:.3f}  {:.0f} tokens/s", status.step,
                                       steps_, status.loss,
                                       (status.tokens - shown_->tokens) / elapsed.count()));
    }
    shown_ = status;
    shown_at_ = now;
  }

 private:
  Step steps_;
  std::optional<props::TrainStatus> shown_;
  Duration shown_at_{};
};

/// LibTorch's errors come with a backtrace, and the CPU's allocator has no type of its own.
props::TrainResult train_with_plain_errors(const Env& env, Collectives& collectives,
                                           const props::TrainOptions& options) {
  try {
    return props::train(env, collectives, options);
  } catch (const c10::Error& error) {
    const std::string_view cause = error.what_without_backtrace();
    if (dynamic_cast<const c10::OutOfMemoryError*>(&error) == nullptr &&
        cause.find("DefaultCPUAllocator") == std::string_view::npos) {
      throw Error(std::string(cause));
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): reported below
  }
  throw Error(fmt::format(
      "rank {} ran out of memory, with a micro batch of {}. Lower that in the config, or --layers, "
      "--width or --context.",
      env.peers.rank(), options.engine.train_micro_batch_size_per_gpu));
}

/// A signal to one rank stops them all, and each must say so to its launcher.
int signal_on_any_rank(Peers& peers) {
  for (const std::string& text : peers.exchange("signal", fmt::to_string(interrupting_signal()))) {
    if (const int number = std::stoi(text)) return number;
  }
  return 0;
}

Json run_rank(const TrainFlags& flags, props::TrainOptions options, Rendezvous rendezvous) {
  // As torchrun does. The number of threads can change the bits of a matrix product.
  if (std::getenv("OMP_NUM_THREADS") == nullptr) at::set_num_threads(1);
  options.device = open_device(flags.device, rendezvous.local_rank);
  use_deterministic_algorithms(options.device);
  rendezvous.timeout = flags.peer_timeout.value_or(rendezvous.timeout);
  const std::unique_ptr<Collectives> collectives = connect(rendezvous, options.device);
  const Env env{*collectives, thread_tasks(), stderr_log(),
                storage_for(options.checkpoints.model_dir)};

  props::require_outside_checkpoints(env, options.checkpoints.model_dir);

  catch_interrupts();
  Meter meter(options.steps);
  options.keep_going = [&](const props::TrainStatus& status) {
    if (rendezvous.rank == 0) meter.show(status);
    return !interrupted();
  };
  const props::TrainResult result = train_with_plain_errors(env, *collectives, options);
  const bool is_unfinished = result.step < options.steps;
  return {{"step", result.step},
          {"weights_digest", to_hex(result.weights_digest)},
          {"first_step", result.first_step},
          {"loss", result.loss},
          {"updates", result.counters.global_steps},
          {"skipped_updates", result.counters.skipped_steps},
          {"world_size", rendezvous.world_size},
          {"interrupted", is_unfinished},
          {"signal", is_unfinished ? Json(signal_on_any_rank(env.peers)) : Json()}};
}

std::string describe(const Json& result, const std::string& model_dir) {
  const Step first = result["first_step"];
  const Step last = result["step"];
  std::string text = first == last ? fmt::format("{} is already at step {}.\n", model_dir, last)
                                   : fmt::format("Trained from step {} to {}, and saved in {}.\n",
                                                 first, last, model_dir);
  text += fmt::format("held-out loss {:.4f}, weights digest {}\n", result["loss"].get<double>(),
                      result["weights_digest"].get<std::string>());
  const std::int64_t updates = result["updates"];
  if (const std::int64_t skipped = result["skipped_updates"]; skipped > 0) {
    text += fmt::format("Skipped for an inf or NaN gradient: {} of {}.\n", skipped,
                        counted(updates, "update"));
  }
  if (updates == 0) text += "No update has been made yet: the first window is still open.\n";
  if (result["interrupted"]) text += "Stopped by a signal. The same command goes on from here.\n";
  return text;
}

}  // namespace

Result run_train_command(const TrainFlags& flags) {
  const Rendezvous launched = rendezvous_from_environment();
  if (flags.nproc && launched.world_size > 1) {
    throw UsageError(
        "--nproc starts ranks, but WORLD_SIZE says that a launcher did. Leave it out.");
  }
  if (flags.peer_timeout && *flags.peer_timeout < 1s) {
    throw UsageError("--peer-timeout must be at least 1s.");
  }
  props::TrainOptions training{.shape = flags.shape,
                               .checkpoints = flags.checkpoints,
                               .steps = flags.steps,
                               .save_every = flags.save_every};
  if (training.shape.width % kHeadWidth != 0) {
    throw UsageError(fmt::format("--width must be a multiple of {}.", kHeadWidth));
  }
  training.shape.heads = training.shape.width / kHeadWidth;
  if (!flags.best.empty()) {
    training.checkpoints.retention.exporter_type = ExporterType::best;
    training.checkpoints.retention.best_exporter_metric = flags.best;
    training.checkpoints.retention.metric_larger_is_better = false;
  }
  const int world_size = static_cast<int>(flags.nproc.value_or(launched.world_size));
  training.engine = engine_config(flags, world_size, launched.rank == 0);
  const std::string text = read_text(flags.data);
  training.text = text;

  Json result;
  if (flags.nproc > 1) {
    catch_interrupts();
    const std::string report = props::run_local_ranks(world_size, [&](const Rendezvous& local) {
      return dump_json(run_rank(flags, training, local));
    });
    result = parse_json(report, "rank 0's report");
  } else {
    props::silence_gloo();
    result = run_rank(flags, training, launched);
  }
  const int signal = result["signal"].is_null() ? 0 : result["signal"].get<int>();
  // A launcher joins the output of its ranks, so only one may speak.
  if (launched.rank != 0) return {.json = nullptr, .stopped_by_signal = signal};
  return {.text = describe(result, training.checkpoints.model_dir),
          .json = result,
          .stopped_by_signal = signal};
}

}  // namespace derail::cli
