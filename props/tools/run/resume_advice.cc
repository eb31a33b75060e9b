#include "props/tools/run/resume_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "props/findings/text.h"
#include "sim/job/pattern.h"

namespace derail::props::job {
namespace {

using sim::job::OptimizerStep;

bool is_under(const UnlikeStep& step, std::string_view framework) {
  return step.resumed.setup.framework == framework;
}

/// A loader may be a batch ahead, and a restart may have fetched those that it skips.
bool has_same_indexes(const UnlikeStep& step) {
  if (!step.expected.loader || !step.actual.loader) return false;
  const OptimizerStep* expected = &step.expected;
  if (expected->loader->indexes.empty() && expected != step.uninterrupted.steps.data()) --expected;
  if (!expected->loader) return false;
  const auto& own = expected->loader->indexes;
  const auto& theirs = step.actual.loader->indexes;
  return !own.empty() && own.size() <= theirs.size() &&
         std::equal(own.rbegin(), own.rend(), theirs.rbegin());
}

/// Whether its later epochs give rows of its earlier ones. Nothing if it has only one.
std::optional<bool> do_samples_recur(const sim::job::RankLog& rank) {
  std::map<std::string_view, std::int64_t> first_pass;
  std::set<std::int64_t> passes;
  for (const OptimizerStep& step : rank.steps) {
    if (!step.loader) continue;
    const std::int64_t pass = step.loader->pass;
    passes.insert(pass);
    for (const std::string& sample : step.samples) {
      if (first_pass.try_emplace(sample, pass).first->second != pass) return true;
    }
  }
  return passes.size() > 1 ? std::optional(false) : std::nullopt;
}

DataChange change_of_contents(const UnlikeStep& step) {
  const auto draws = [](const OptimizerStep& each) {
    return each.loader && each.loader->facts.draws;
  };
  if (std::ranges::any_of(step.uninterrupted.steps, draws)) return DataChange::draws;
  const std::optional<bool> recur = do_samples_recur(step.uninterrupted);
  return !recur ? DataChange::contents : *recur ? DataChange::dataset : DataChange::draws;
}

std::string advice_on_order(const UnlikeStep& step) {
  const auto& [expected, actual] = std::tie(step.expected.loader, step.actual.loader);
  const bool has_epochs = expected && expected->facts.epoch >= 0;
  if (is_under(step, "Accelerate")) {
    return has_epochs
               ? "Call the prepared loader's set_epoch(epoch) before you skip batches. Before "
                 "accelerate 1.15, the loader that skip_first_batches gives needs it too."
               : "Give Accelerate DataLoaderConfiguration(use_seedable_sampler=True), and call "
                 "the prepared loader's set_epoch(epoch) before each epoch.";
  }
  if (is_under(step, "Trainer") && step.resumed.setup.version.starts_with("4.")) {
    return "Before transformers 5.0, the Trainer may resume in the order of another epoch. Use a "
           "later release.";
  }
  if (is_under(step, "Lightning")) {
    return "Lightning draws a resumed epoch's order before it sets the epoch. In train_dataloader, "
           "give the loader a DistributedSampler, and call its set_epoch with "
           "trainer.fit_loop.epoch_progress.current.processed.";
  }
  if (expected && actual && expected->facts.epoch != actual->facts.epoch) {
    return fmt::format(
        "The sampler is at epoch {}, and should be at {}. Save the epoch, and go on counting from "
        "it.",
        actual->facts.epoch, expected->facts.epoch);
  }
  return "The order of the samples depends on a random state that a restart does not restore. "
         "Shuffle with a generator that is seeded from a fixed seed and the epoch.";
}

std::string advice_on_position(const UnlikeStep& step) {
  const auto& first = step.resumed.steps[0];
  if (first.loader && step.actual.loader && first.loader->pass != step.actual.loader->pass) {
    return "The resumed epoch is right, and a later one is not. Use the saved position only once. "
           "If a library's loader or stream keeps it, try a newer release of that.";
  }
  const auto& loader = step.expected.loader;
  if (is_under(step, "Trainer")) {
    return loader && loader->facts.is_stream
               ? "The Trainer finds its place in a stream by skipping all batches so far, unless "
                 "ignore_data_skip is on. That fails after the first pass, so repeat the stream "
                 "until it outlasts max_steps."
               : "The Trainer finds its place by skipping batches. That fails if ignore_data_skip "
                 "is on, or the loader has another length or batch size.";
  }
  if (loader && loader->facts.is_stateful) {
    return "The loader can save its position, but does not come back at it. Load its state_dict "
           "before anything iterates over it, or asks a framework for the number of steps.";
  }
  if (is_under(step, "Lightning")) {
    return "Lightning resumes within an epoch only with torchdata's StatefulDataLoader. Use that, "
           "or save at the end of an epoch.";
  }
  if (is_under(step, "Accelerate")) {
    return "Skip the batches that are done with accelerator.skip_first_batches, counted in "
           "micro-batches of this epoch.";
  }
  return "Save how many batches of the epoch are done, and skip just those at a restart.";
}

std::vector<std::string> unrestored_generators(const UnlikeStep& step) {
  std::vector<std::string> unrestored;
  for (const auto& [name, state] : step.expected.first_generators) {
    const auto own = step.actual.first_generators.find(name);
    // A job need not restore a generator that it never draws from.
    const bool is_used =
        std::ranges::any_of(step.uninterrupted.steps, [&](const OptimizerStep& each) {
          return each.first_generators.contains(name) && each.first_generators.at(name) != state;
        });
    if (is_used && own != step.actual.first_generators.end() && own->second != state &&
        !step.resumed.setup.restored.contains(name)) {
      unrestored.push_back(name);
    }
  }
  return unrestored;
}

bool was_copied(std::span<const sim::Event> events) {
  return std::ranges::any_of(events, [](const sim::Event& event) {
    return event.kind == sim::EventKind::fault &&
           event.text.find("cross-device") != std::string::npos;
  });
}

}  // namespace

DataChange data_change_of(const UnlikeStep& step) {
  const auto& [expected, actual] = std::tie(step.expected.loader, step.actual.loader);
  if (expected && actual && expected->facts.selection != actual->facts.selection) {
    return DataChange::dataset;
  }
  if (has_same_indexes(step)) return change_of_contents(step);
  const auto& steps = step.uninterrupted.steps;
  const auto is_same = [&](const OptimizerStep& each) {
    return each.batches == step.actual.batches;
  };
  const auto is_in_epoch = [&](const OptimizerStep& each) {
    return is_same(each) && (!expected || (each.loader && each.loader->pass == expected->pass));
  };
  if (std::ranges::any_of(steps, is_in_epoch)) return DataChange::position;
  if (std::ranges::any_of(steps, is_same)) return DataChange::order;
  if (expected && actual && !expected->facts.is_stream) {
    const auto has_indexes = [&](const OptimizerStep& each) {
      return each.loader && each.loader->pass == expected->pass &&
             each.loader->indexes == actual->indexes;
    };
    return std::ranges::any_of(steps, has_indexes) ? DataChange::position : DataChange::order;
  }
  const auto has_first_sample = [&](const OptimizerStep& each) {
    return !step.actual.samples.empty() &&
           std::ranges::count(each.samples, step.actual.samples[0]) > 0;
  };
  if (!std::ranges::any_of(steps, has_first_sample)) return change_of_contents(step);
  return expected && !expected->facts.shuffles ? DataChange::position : DataChange::order;
}

std::string_view words_for(DataChange change) {
  switch (change) {
    case DataChange::dataset:
      return "the dataset itself differs";
    case DataChange::draws:
      return "the samples are augmented differently";
    case DataChange::contents:
      return "the dataset differs, or its samples are augmented differently";
    case DataChange::order:
      return "the epoch has a different order";
    case DataChange::position:
      break;
  }
  return "the job is at a different position in the data";
}

std::string advice_on_data(const UnlikeStep& step) {
  constexpr std::string_view kDataset =
      "Make the same dataset at each start: give a random split a generator with a fixed seed, "
      "and sort the files that it lists.";
  constexpr std::string_view kDraws =
      "Derive each sample's random draws from a seed, the epoch and its index. A saved random "
      "state does not reach the loader's workers, nor a batch that it has fetched ahead.";
  // With no loader, the loop most likely draws its batches.
  if (!step.expected.loader && !unrestored_generators(step).empty())
    return advice_on_generators(step);
  switch (data_change_of(step)) {
    case DataChange::dataset:
      return std::string(kDataset);
    case DataChange::draws:
      return std::string(kDraws);
    case DataChange::contents:
      return fmt::format("{} {}", kDataset, kDraws);
    case DataChange::order:
      return advice_on_order(step);
    case DataChange::position:
      break;
  }
  return advice_on_position(step);
}

std::string advice_on_generators(const UnlikeStep& step) {
  const std::vector<std::string> unrestored = unrestored_generators(step);
  if (unrestored.empty()) {
    return "The job restores its random state, but then draws from it before it trains, or "
           "restores another rank's. Each iter(DataLoader) draws, so give the loader a "
           "generator=torch.Generator() of its own.";
  }
  if (is_under(step, "Lightning")) {
    return "Lightning saves no random state. Seed from the global step and the rank in "
           "training_step.";
  }
  if (is_under(step, "Trainer") || is_under(step, "Accelerate")) {
    return fmt::format(
        "The checkpoint lacks the random state of rank {}, or the job does not load it. Resume "
        "only from one that every rank has finished, with all of its files.",
        step.rank);
  }
  return fmt::format(
      "Save each rank's random state of {}, and restore it last. Or seed from the step's number "
      "before each step.",
      in_prose(unrestored));
}

std::string advice_on_rates(const UnlikeStep& step) {
  if (!step.resumed.setup.restored.contains("scheduler")) return {};
  if (is_under(step, "Lightning")) {
    return "Lightning's checkpoint has the scheduler one step off. Give ModelCheckpoint "
           "save_on_train_epoch_end=True, or step the scheduler at interval \"step\".";
  }
  return "The job does load its scheduler, so the scheduler is a step ahead or behind, or has "
         "different settings. Save it after its step(), make it with the same number of steps, and "
         "load the optimizer's state after you have made it.";
}

std::string advice_on_optimizer(const UnlikeStep& step) {
  const std::set<std::string>& restored = step.resumed.setup.restored;
  if (step.expected.optimizer == step.actual.optimizer) {
    return restored.contains("scaler") || step.resumed.setup.precision != "fp16"
               ? "Save whatever else the loss depends on, such as a weight that changes as it "
                 "trains."
               : "Save and load the state_dict of the GradScaler.";
  }
  if (!restored.contains("optimizer")) {
    return is_under(step, "Trainer") ? "Leave the Trainer's save_only_model off, and resume only "
                                       "from a checkpoint that has the optimizer's state."
                                     : "";
  }
  return "The job loads an optimizer's state, but not the one that it had. Save it after the step, "
         "for each optimizer and each rank's shard, and give the optimizer its parameters in the "
         "same order at each start.";
}

std::string advice_on_restart(const Reference& reference, const sim::job::JobLog& before,
                              std::span<const sim::Event> events) {
  const std::string& framework = reference.uninterrupted.ranks[0].setup.framework;
  const auto is_log = [&](const WrittenFile& file) {
    // TensorBoard's log is binary.
    return !file.is_new && !(file.may_hold_tensors && reference.saves.is_part(file));
  };
  if (std::ranges::all_of(before.unfinished, is_log) && !before.disturbed &&
      !before.writes.empty()) {
    return "The job had finished its last save, so the fault is in how it resumes. The traceback "
           "shows where.";
  }
  if (was_copied(events)) {
    return framework == "Lightning"
               ? "Lightning writes a checkpoint in TMPDIR, and moves it. Set TMPDIR to a folder on "
                 "the checkpoints' file system, or give it a CheckpointIO that writes beside them."
               : "A move from another file system is a copy, which a kill can cut short. Write the "
                 "temporary file in the checkpoints' own folder.";
  }
  const auto rewrites_latest = [](const sim::job::FaultPoint& point) {
    return point.address.call == "create" && point.kind.ends_with("latest") &&
           point.kind.find("save_checkpoint") != std::string::npos;
  };
  if (framework == "PyTorch" &&
      std::ranges::any_of(reference.uninterrupted.points, rewrites_latest)) {
    return "DeepSpeed rewrites its file latest in place, before every rank has saved. Give "
           "save_checkpoint "
           "save_latest=False, and write that file yourself after a barrier, by a rename.";
  }
  if (framework == "Trainer") {
    return "The Trainer writes a checkpoint in place. In a callback's on_save, wait for all ranks "
           "and write a marker into the folder. Give resume_from_checkpoint the newest that has "
           "one.";
  }
  const auto renames = [](const sim::job::FaultPoint& point) {
    return point.address.call == "rename";
  };
  if (framework == "Accelerate") {
    return "save_state writes in place. Give it a temporary folder, call wait_for_everyone(), and "
           "rename that on the main process. Never resume from the temporary name.";
  }
  if (std::ranges::none_of(reference.uninterrupted.points, renames)) return {};
  return "The job renames files, but a restart takes a checkpoint before all of them are whole and "
         "in place. Wait for all ranks, and then make the whole checkpoint visible by one rename, "
         "or by a marker that is written last.";
}

}  // namespace derail::props::job
