#include "model/checkpoint/store/store.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "model/checkpoint/store/file_store.h"
#include "model/checkpoint/store/key_store.h"
#include "model/env/files.h"

namespace derail {
namespace {

constexpr std::size_t kInspectionsPerHelper = 32;
constexpr std::size_t kLooksPerHelper = 256;

SurveyEntry entry_of(const Leftover& leftover, const std::string& model_dir, bool on_objects) {
  const SaveId& save = leftover.save;
  const std::string name = on_objects || leftover.kind == LeftoverKind::superseded
                               ? join_path(checkpoint_name(save.step), folder_name(save))
                               : leftover_name(leftover);
  SurveyEntry entry = passed_over(
      join_path(model_dir, name), save.step, EntryState::leftover,
      fmt::format("left by a {} of writer {:016x}, which may still be running",
                  leftover.kind >= LeftoverKind::retired ? "prune" : "save", save.writer));
  entry.name = name;
  entry.info.writer = save.writer;
  if (!leftover.is_bin()) entry.info.sequence = save.sequence;
  return entry;
}

}  // namespace

const Candidate& Listing::of(Step step) const {
  static const Candidate none;
  const auto found = std::ranges::lower_bound(candidates, step, {}, &Candidate::step);
  return found != candidates.end() && found->step == step ? *found : none;
}

std::optional<CheckpointInfo> CheckpointStore::read_head(RetryingStorage& handle,
                                                         const Candidate& candidate) const {
  const std::optional<SaveId> latest = candidate.names.latest();
  if (!latest) return std::nullopt;
  return read_head_at(handle, join_path(join_path(model_dir_, candidate.name),
                                        candidate.names.manifest_of(latest)));
}

std::unique_ptr<CheckpointStore> open_store(RetryingStorage& handle, const std::string& model_dir) {
  if (handle.storage().file_system() != nullptr)
    return std::make_unique<FileStore>(handle, model_dir);
  return std::make_unique<KeyStore>(handle, model_dir);
}

void look_into_all(RetryingStorage& handle, const CheckpointStore& store, Listing& listing) {
  handle.share_out(listing.candidates.size(), kLooksPerHelper,
                   [&](RetryingStorage& own, std::size_t index) {
                     store.look_into(own, listing.candidates[index]);
                   });
}

FullSurvey survey_listing(RetryingStorage& handle, const CheckpointStore& store,
                          const Listing& listing) {
  std::vector<Inspection> inspections(listing.candidates.size());
  handle.share_out(inspections.size(), kInspectionsPerHelper,
                   [&](RetryingStorage& own, std::size_t index) {
                     Inspection inspection = store.inspect(own, listing.candidates[index]);
                     // Without the manifest's text: there may be thousands, of megabytes each.
                     inspections[index].entry = std::move(inspection.entry);
                     inspections[index].leftovers = std::move(inspection.leftovers);
                   });

  FullSurvey full{{listing.ignored}, listing.leftovers};
  std::vector<SurveyEntry>& entries = full.survey.entries;
  for (Inspection& inspection : inspections) {
    if (inspection.entry) entries.push_back(std::move(*inspection.entry));
    full.leftovers.insert(full.leftovers.end(), inspection.leftovers.begin(),
                          inspection.leftovers.end());
  }
  for (const Leftover& leftover : full.leftovers) {
    entries.push_back(
        entry_of(leftover, store.model_dir(), handle.storage().object_store() != nullptr));
  }
  std::ranges::sort(entries, {},
                    [](const SurveyEntry& entry) { return std::tie(entry.info.step, entry.name); });
  return full;
}

Inspection inspect_manifest(RetryingStorage& handle, const std::string& directory,
                            const std::string& manifest_path, Step step,
                            const FindSizes& find_sizes) {
  Inspection inspection{.manifest_path = manifest_path};
  Manifest manifest;
  try {
    inspection.manifest_text =
        handle.retry([&] { return read_file(handle.storage(), manifest_path, kMaxManifestBytes); });
    manifest = decode_manifest(inspection.manifest_text, manifest_path);
  } catch (const StorageError& error) {
    if (error.code() == StorageCode::not_found || error.code() == StorageCode::wrong_kind)
      return {};
    throw;
  } catch (const NewerFormat& error) {
    inspection.entry = passed_over(directory, step, EntryState::newer_format, error.what());
    return inspection;
  } catch (const Error& error) {
    inspection.entry = passed_over(directory, step, EntryState::damaged, error.what());
    return inspection;
  }
  if (step >= 0 && step != manifest.info.step) {
    inspection.entry = passed_over(
        directory, step, EntryState::damaged,
        fmt::format("{}: it is the manifest of step {}", manifest_path, manifest.info.step));
    return inspection;
  }

  const SaveId save = id_of(manifest.info);
  if (parse_manifest_name(base_name(manifest_path), save.step).value_or(save) != save) {
    inspection.entry =
        passed_over(directory, step, EntryState::damaged,
                    fmt::format("{}: it was renamed from {}", manifest_path, manifest_name(save)));
    return inspection;
  }

  SurveyEntry& entry = inspection.entry.emplace(
      SurveyEntry{base_name(directory), EntryState::complete, manifest.info});
  entry.info.path = directory;
  const std::string folder = folder_name(save);
  std::vector<std::string> names;
  names.reserve(manifest.files.size());
  for (const FileRecord& file : manifest.files) names.push_back(file.name);
  const Sizes sizes = find_sizes(folder, names);
  bool only_late_files = true;
  for (std::size_t index = 0; index < names.size(); ++index) {
    const FileRecord& file = manifest.files[index];
    const auto& size = sizes[index];
    only_late_files = only_late_files && (!size || file.may_land_late);
    if (size == file.size_bytes || entry.state == EntryState::damaged) continue;
    entry.state = EntryState::damaged;
    entry.problem =
        join_path(join_path(directory, folder), file.name) + ": " +
        (size ? fmt::format("it has {} bytes, but {} were saved", *size, file.size_bytes)
              : "the file is missing");
  }
  inspection.is_remnant = entry.state == EntryState::damaged && only_late_files;
  return inspection;
}

SurveyEntry passed_over(const std::string& path, Step step, EntryState state, std::string problem) {
  return {base_name(path), state, {.step = step, .path = path}, std::move(problem)};
}

}  // namespace derail
