#include <fmt/format.h>

#include <limits>

#include "model/backends/storage_for.h"
#include "model/checkpoint/retention.h"
#include "model/text/words.h"
#include "props/cli/ckpt_output.h"
#include "props/cli/commands.h"

namespace derail::cli {
namespace {

constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();

struct Arguments {
  std::string directory;
  std::optional<std::int64_t> keep;
  std::optional<std::int64_t> keep_best;
  RetentionPolicy retention;
  std::optional<std::string> best;
  bool smaller_is_better = false;
  bool larger_is_better = false;
  bool skip_data = false;
  std::string layout = "auto";
  bool dry_run = false;
  std::optional<std::int64_t> step;
  std::string out;

  Env env() const { return standalone_env(directory); }
  Trust trust() const {
    if (layout == "names") return Trust::names;
    return skip_data ? Trust::structure : Trust::contents;
  }

  RetentionPolicy policy() const {
    RetentionPolicy policy = retention;
    policy.keep_checkpoint_max = keep.value_or(0);
    policy.keep_best = keep_best.value_or(1);
    policy.metric_larger_is_better = !smaller_is_better;
    if (best) {
      require_clear_best();
      policy.exporter_type = ExporterType::best;
      policy.best_exporter_metric = *best;
    } else if (smaller_is_better || larger_is_better || keep_best) {
      const char* direction = smaller_is_better ? "--smaller-is-better" : "--larger-is-better";
      throw UsageError(
          fmt::format("{} needs --best METRIC", keep_best ? "--keep-best" : direction));
    }
    return policy;
  }

  void require_clear_best() const {
    if (best->empty()) throw UsageError("--best is empty. Give it the name of a metric.");
    if (smaller_is_better && larger_is_better) {
      throw UsageError("give --smaller-is-better or --larger-is-better, not both");
    }
    if (!smaller_is_better && !larger_is_better && is_named_like_a_loss(*best)) {
      throw UsageError(fmt::format(
          "--best {}: the largest would be kept, which is the worst of a loss, an error or a "
          "perplexity. Add --smaller-is-better or --larger-is-better.",
          shortened(*best)));
    }
  }
};

std::shared_ptr<Arguments> declare_directory(Command& command) {
  auto arguments = std::make_shared<Arguments>();
  command.required_text("DIR", arguments->directory,
                        "A model directory or one checkpoint: a path, or s3://bucket/prefix");
  return arguments;
}

void declare_retention(Command& command, Arguments& arguments) {
  RetentionPolicy& policy = arguments.retention;
  command.integer("--keep", arguments.keep, 0, kMost,
                  "Keep this many of the most recent; 0 keeps all");
  command.text("--best", arguments.best, "Also keep the best by this metric");
  command.flag("--smaller-is-better", arguments.smaller_is_better, "For a metric such as a loss");
  command.flag("--larger-is-better", arguments.larger_is_better,
               "The default, unless the metric is named like a loss");
  command.integer("--keep-best", arguments.keep_best, 1, kMost,
                  "Keep this many of the best, not one");
  command.integer("--keep-every", policy.keep_every_steps, 0, kMost,
                  "Also keep the steps that are multiples of this");
  command.integer("--keep-awaiting-eval", policy.keep_awaiting_eval, 0, kMost,
                  "Also keep this many after the last evaluated one");
  command.choice("--layout", arguments.layout, {"auto", "names"},
                 "With names, any directory that is named like a checkpoint counts as complete. "
                 "That is not safe while a job is saving");
}

void add_list(Command& ckpt) {
  Command list =
      ckpt.add_command("list", "Show each checkpoint, and why it would be kept",
                       {"derail ckpt list out", "derail ckpt list out --keep 3 --best auc"});
  const auto arguments = declare_directory(list);
  declare_retention(list, *arguments);
  arguments->skip_data = true;
  list.on_run([arguments] {
    return list_result(plan_retention(arguments->env(), arguments->directory, arguments->policy(),
                                      arguments->trust()));
  });
}

void add_verify(Command& ckpt) {
  Command verify =
      ckpt.add_command("verify", "Read checkpoints in full, and say whether they are whole",
                       {"derail ckpt verify out", "derail ckpt verify s3://bucket/run --step 200"});
  const auto arguments = declare_directory(verify);
  verify.integer("--step", arguments->step, 0, kMost, "Only this step");
  verify.on_run([arguments] {
    const Verification found =
        verify_directory(arguments->env(), arguments->directory, arguments->step);
    if (found.checkpoints.empty() && found.problems.empty()) {
      throw UsageError(
          fmt::format("{}: it has no checkpoint{} to verify{}", arguments->directory,
                      arguments->step ? fmt::format(" of step {}", *arguments->step) : "",
                      passed_over_text(found)));
    }
    return verify_result(found);
  });
}

void add_prune(Command& ckpt) {
  Command prune =
      ckpt.add_command("prune", "Remove the checkpoints that a policy no longer needs",
                       {"derail ckpt prune out --keep 3 --dry-run",
                        "derail ckpt prune out --keep 2 --best loss --smaller-is-better"});
  const auto arguments = declare_directory(prune);
  declare_retention(prune, *arguments);
  prune.flag("--skip-data", arguments->skip_data,
             "Check the structure of what stays, but not its checksums");
  prune.flag("--dry-run", arguments->dry_run, "Only say what would be removed");
  prune.on_run([arguments] {
    if (!arguments->keep)
      throw UsageError("prune needs --keep N, the number of recent checkpoints to keep");
    const PruneMode mode = arguments->dry_run ? PruneMode::dry_run : PruneMode::remove;
    return prune_result(prune_any_layout(arguments->env(), arguments->directory,
                                         arguments->policy(), arguments->trust(), mode),
                        mode);
  });
}

void add_export(Command& ckpt) {
  Command command =
      ckpt.add_command("export", "Write a checkpoint's weights as one safetensors file",
                       {"derail ckpt export out --out model.safetensors --step 200"});
  const auto arguments = declare_directory(command);
  command.required_text("--out", arguments->out, "The file to write: a path, or s3://bucket/key");
  command.integer("--step", arguments->step, 0, kMost, "This step, and not the latest");
  command.on_run([arguments]() -> Result {
    const std::string& out = arguments->out;
    try {
      return export_result(export_checkpoint(arguments->env(), arguments->directory,
                                             arguments->step, *storage_for(out)(), out),
                           out);
    } catch (const CheckpointDamaged& error) {
      return {
          Status::found,
          fmt::format("damaged: {}\nNothing was written. --step S exports another checkpoint.\n",
                      error.what()),
          {{"error", error.what()}}};
    }
  });
}

}  // namespace

void add_ckpt_command(Command& derail) {
  Command ckpt = derail.add_command(
      "ckpt", "List, verify, prune or export the checkpoints of derail and of other tools",
      {"derail ckpt list out", "derail ckpt verify s3://bucket/run",
       "derail ckpt prune out --keep 3 --best auc",
       "derail ckpt export out --out model.safetensors"});
  add_list(ckpt);
  add_verify(ckpt);
  add_prune(ckpt);
  add_export(ckpt);
}

}  // namespace derail::cli
