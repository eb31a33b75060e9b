#include "props/tools/run/checks/resume/left_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/text/words.h"
#include "props/tools/run/checks/gradients/replicas.h"
#include "props/tools/run/model_shapes.h"
#include "sim/job/pattern.h"

namespace derail::props::job {
namespace {

using sim::job::SavedFile;
using sim::job::SavedTensor;

bool is_of_kind(const SavedFile& file, const SavedFile& model) {
  const WrittenFile& own = model.written;
  return FileKind{sim::job::name_pattern(own.path), own.origin}.has(file.written);
}

/// Its namesake, or else the last written of its kind. Null if there is none.
const SavedFile* counterpart_of(const SavedFile& expected, const std::vector<SavedFile>& files) {
  const SavedFile* found = nullptr;
  for (const SavedFile& file : files) {
    if (file.written.path == expected.written.path) return &file;
    if (is_of_kind(file, expected) && (!found || file.written.written > found->written.written)) {
      found = &file;
    }
  }
  return found;
}

/// Those of `expected` that no file of its kind has among `files`.
std::vector<const SavedTensor*> tensors_lost(const SavedFile& expected,
                                             const std::vector<SavedFile>& files,
                                             const ModelShapes& shapes) {
  const std::string pattern = sim::job::name_pattern(expected.written.path);
  const auto has_pattern = [&](const SavedFile& file) {
    return sim::job::name_pattern(file.written.path) == pattern;
  };
  // Code that writes the last checkpoint may write the best too, so its place counts only for names
  // that differ from run to run.
  const bool is_stable = std::ranges::any_of(files, has_pattern);
  std::set<std::string_view> left;
  for (const SavedFile& file : files) {
    if (is_stable ? !has_pattern(file) : !is_of_kind(file, expected)) continue;
    for (const SavedTensor& tensor : file.contents->tensors) left.insert(tensor.digest);
  }
  std::vector<const SavedTensor*> lost;
  for (const SavedTensor& tensor : expected.contents->tensors) {
    if (shapes.has(tensor) && !left.contains(tensor.digest)) lost.push_back(&tensor);
  }
  return lost;
}

bool is_newest_of_kind(const SavedFile& file, const std::vector<SavedFile>& files) {
  const std::string pattern = sim::job::name_pattern(file.written.path);
  return std::ranges::none_of(files, [&](const SavedFile& other) {
    return other.written.after_update > file.written.after_update &&
           sim::job::name_pattern(other.written.path) == pattern;
  });
}

bool is_in_saves(const Reference& reference, const std::vector<SavedFile>& files,
                 const SavedTensor& tensor) {
  return std::ranges::any_of(files, [&](const SavedFile& file) {
    return (reference.saves.is_part(file.written) || file.written.is_folder) &&
           std::ranges::count(file.contents->tensors, tensor.digest, &SavedTensor::digest) > 0;
  });
}

double largest_gap(const std::vector<const SavedTensor*>& lost, const SavedFile& actual) {
  double largest = 0;
  for (const SavedTensor* tensor : lost) {
    const auto& others = actual.contents->tensors;
    const auto twin = std::ranges::find(others, tensor->key, &SavedTensor::key);
    if (twin != others.end())
      largest = std::max(largest, gap_between(tensor->sketch, twin->sketch));
  }
  return largest;
}

Difference describe_loss(const Reference& reference, std::span<const PlayedJob> jobs,
                         const SavedFile& expected, const std::vector<const SavedTensor*>& lost) {
  const WrittenFile& own = expected.written;
  const std::string name = reference.shown(own.path);
  Difference found{.cause = &kOutputDiffers,
                   .site = sim::job::Site{own.place.function, sim::job::name_pattern(name)},
                   .job = static_cast<int>(jobs.size())};
  const SavedFile* actual = counterpart_of(expected, jobs.back().log.saved);
  if (actual == nullptr) {
    found.text = fmt::format("an uninterrupted run leaves {}, and this run has no such file   {}",
                             name, own.place.line);
    found.advice = "Write and keep this file whichever checkpoint the job starts from.";
    return found;
  }
  std::vector<std::string> keys;
  for (const SavedTensor* tensor : lost)
    keys.push_back(tensor->key.empty() ? "its tensor" : tensor->key);
  found.text = fmt::format(
      "the job makes the same updates as an uninterrupted run, but leaves a different {}   {}\n"
      "it differs in {}, by up to {:.3g}% of their size",
      reference.shown(actual->written.path), actual->written.place.line, some_names(keys),
      100 * largest_gap(lost, *actual));
  const std::optional<ResumePoint>& start = jobs[actual->written.job - 1].start;
  const std::int64_t update =
      actual->written.after_update + (start ? start->updates.value_or(0) : reference.updates());
  if (update != own.after_update) {
    found.text +=
        fmt::format("\nit is written after update {}, and the uninterrupted run's after {}", update,
                    own.after_update);
    found.advice =
        "Save in the checkpoint what decides when this file is written, such as the best metric so "
        "far, and load that at a restart.";
  } else if (is_in_saves(reference, reference.uninterrupted.saved, *lost[0])) {
    found.advice =
        "The checkpoint has these tensors. Either the restart does not load them, or it lacks "
        "something that they depend on, such as the counter of an average's warm-up.";
  }
  if (!jobs.back().log.files_read.contains(actual->written.path)) {
    found.text += fmt::format("\njob {} never reads it", jobs.size());
  }
  return found;
}

}  // namespace

std::optional<Difference> find_other_tensors(const Reference& reference,
                                             std::span<const PlayedJob> jobs) {
  const auto last = std::ranges::find_if(jobs, [](const auto& job) { return job.log.is_read; });
  const auto& uninterrupted = reference.uninterrupted.saved;
  const auto is_off_course = [](const PlayedJob& job) {
    return job.start && job.start->steps.empty();
  };
  if (last == jobs.end() || last == jobs.begin()) return std::nullopt;
  jobs = {jobs.begin(), last + 1};
  if (std::ranges::any_of(jobs, is_off_course)) return std::nullopt;
  const ModelShapes shapes(reference.uninterrupted);
  for (const SavedFile& expected : uninterrupted) {
    // What two uninterrupted runs do not agree on cannot be asked of a resumed one.
    if (!is_newest_of_kind(expected, uninterrupted) ||
        !tensors_lost(expected, reference.files_of_other_run, shapes).empty()) {
      continue;
    }
    const auto lost = tensors_lost(expected, last->log.saved, shapes);
    if (!lost.empty()) return describe_loss(reference, jobs, expected, lost);
  }
  return std::nullopt;
}

}  // namespace derail::props::job
