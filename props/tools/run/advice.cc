#include "props/tools/run/advice.h"

#include <algorithm>
#include <array>

#include "props/findings/text.h"

namespace derail::props::job {
namespace {

constexpr std::string_view kPowerAdvice =
    "fsync each file of a checkpoint and its folder, rename it, and fsync the folder above. Only "
    "then delete the old one.";
constexpr std::string_view kRenamedKeys =
    "The Trainer ignores keys that do not match, and some models rename their keys when they are "
    "saved. If the log reports missing keys, load the model with from_pretrained(checkpoint) "
    "before you resume.";

constexpr std::string_view kSameGlobalBatch =
    "The Trainer derives its position in the data from its step. When the number of ranks changes, "
    "change gradient_accumulation_steps so that the global batch stays the same.";

struct FrameworkAdvice {
  std::string_view cause;
  /// The job's framework, or the start of one of its strategies.
  std::string_view stack;
  /// Words that the story or the advice so far must have, if any.
  std::string_view evidence;
  std::string_view text;
  /// Whether the advice so far is for a loop that the user has not written.
  bool replaces = false;
};

/// The first that fits counts.
constexpr auto kFrameworkAdvice = std::to_array<FrameworkAdvice>({
    {"resume-data-differs", "Trainer", "is resumed on", kSameGlobalBatch, true},
    {"resume-length-differs", "Trainer", "is resumed on", kSameGlobalBatch, true},
    {"restart-fails", "DeepSpeed", "that many ranks",
     "A ZeRO checkpoint loads only on the number of ranks that saved it. To restart on another "
     "number, convert it with deepspeed.checkpoint.ds_to_universal, and set load_universal in the "
     "config.",
     true},
    {"restart-fails", "Trainer", "in set_rng_state",
     "The Trainer restores a random state for each GPU that the machine had. Use transformers 4.49 "
     "or later.",
     true},
    {"restart-fails", "Trainer", "is on the disk of",
     "Without shared storage, give the Trainer save_on_each_node=True.", true},
    {"job-fails", "Trainer", "both write",
     "On shared storage, leave the Trainer's save_on_each_node off.", true},
    {"resume-length-differs", "Trainer", "the saved counter",
     "The Trainer looks at max_steps only after a step. Do not start it again once its last "
     "checkpoint has reached that, and keep the batch size and the epochs the same.",
     true},
    {"resume-length-differs", "Trainer", "early stopping",
     "The Trainer loads a callback's state only with "
     "restore_callback_states_from_checkpoint=True."},
    {"resume-weights-differ", "Trainer", "reads a checkpoint", kRenamedKeys, true},
    {"progress-lost", "Trainer", "reads that save", kRenamedKeys, true},
    {"resume-output-differs", "Lightning", "",
     "Lightning saves a callback's state only through its state_dict and load_state_dict."},
    {"resume-output-differs", "Trainer", "",
     "The Trainer saves a callback's state only if it is an ExportableState, and loads it only "
     "with restore_callback_states_from_checkpoint=True."},
    {"resume-output-differs", "Accelerate", "No checkpoint has",
     "accelerator.register_for_checkpointing does that."},
    {"progress-lost", "Accelerate", "only once the new one",
     "Accelerate deletes before it saves. Give the ProjectConfiguration a total_limit of 2 or "
     "more.",
     true},
    {"progress-lost", "Accelerate", "checkpoint_",
     "Accelerate numbers its checkpoints from 0 at each start. After a resume, set the "
     "ProjectConfiguration's iteration to the next number.",
     true},
    {"error-ignored", "Lightning", "Permission denied",
     "Lightning ignores a PermissionError while it saves. Give it a CheckpointIO that does not.",
     true},
    {"collective-mismatch", "Lightning", "SIGTERM",
     "Lightning's own SIGTERM handler lets the ranks make different collective calls. Keep it from "
     "registering that handler.",
     true},
    {"gradient-dropped", "DeepSpeed", "",
     "Under DeepSpeed, `derail conform deepspeed` tells whether the fault is in its release."},
    {"gradient-repeated", "DeepSpeed", "",
     "DeepSpeed clears the gradients itself. `derail conform deepspeed` tells whether the fault is "
     "in its release; if so, change the release or the stage.",
     true},
    {"parameter-never-updated", "Trainer", "use_reentrant",
     "Give the Trainer gradient_checkpointing_kwargs={\"use_reentrant\": False}.", true},
    {"trains-in-eval-mode", "Lightning", "from_pretrained",
     "Since 2.2, Lightning does not call train() on a module that is in eval mode."},
    {"epochs-repeat", "Lightning", "The workers get",
     "The workers get the same seed in each epoch, as under seed_everything(workers=True) in "
     "Lightning 2.4. Use a later release, or a worker_init_fn that seeds from "
     "torch.initial_seed().",
     true},
    {"saved-model-incomplete", "DeepSpeed ZeRO-3", "empty tensors",
     "Set stage3_gather_16bit_weights_on_model_save, and save with the Trainer's save_model, "
     "accelerator.get_state_dict or the engine's save_16bit_model, on every rank.",
     true},
    {"saved-model-incomplete", "DeepSpeed ZeRO-3", "no weights at all",
     "Under ZeRO-3, set stage3_gather_16bit_weights_on_model_save. Without it, the Trainer before "
     "5.0 saves an empty adapter.",
     true},
    {"checkpoint-never-saved", "Trainer", "",
     "Make the Trainer's save_steps equal to its eval_steps, or use transformers 4.50 or later.",
     true},
    {"update-differs", "Trainer", "which derail ran",
     "The Trainer weights micro-batches correctly from transformers 4.55 on, if the model's "
     "forward divides by the num_items_in_batch that it is given. If the loss is a mean that "
     "ignores that, set trainer.model_accepts_loss_kwargs = False, or give it a compute_loss_func "
     "that uses it. With several ranks, set average_tokens_across_devices.",
     true},
    {"update-differs", "Accelerate", "its learning rate is",
     "With N ranks, a prepared scheduler steps N times in each update, unless the Accelerator has "
     "step_scheduler_with_optimizer=False."},
    {"update-differs", "Accelerate", "steps after each",
     "Put the forward, the backward and the step within accelerator.accumulate(model). With "
     "sync_each_batch, that needs accelerate 0.31 or later.",
     true},
});

bool runs_on(const Reference& reference, std::string_view stack) {
  const sim::job::Setup& setup =
      reference.uninterrupted.ranks[reference.first_training_rank()].setup;
  const auto is_it = [&](const std::string& strategy) { return strategy.starts_with(stack); };
  return setup.framework == stack || std::ranges::any_of(setup.strategies, is_it);
}

}  // namespace

std::string advice_lines(const Difference& found, const Reference& reference, bool lost_power) {
  std::string advice = found.advice.empty() ? std::string(found.cause->advice) : found.advice;
  const auto own = std::ranges::find_if(kFrameworkAdvice, [&](const FrameworkAdvice& each) {
    return each.cause == found.cause->invariant.name && runs_on(reference, each.stack) &&
           (found.text + advice).find(each.evidence) != std::string::npos;
  });
  if (own != kFrameworkAdvice.end())
    advice = (own->replaces ? "" : advice + ' ') + std::string(own->text);
  return wrapped("Advice:", lost_power ? std::string(kPowerAdvice) : advice, 2);
}

}  // namespace derail::props::job
