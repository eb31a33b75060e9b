#include "model/checkpoint/store/step_names.h"

#include <algorithm>
#include <ranges>

#include "model/env/files.h"

namespace derail {
namespace {

constexpr const char* kPlainManifestName = "manifest.json";

}  // namespace

SaveNames StepNames::of(const SaveId& save) const {
  const auto found = saves.find(save);
  return found == saves.end() ? SaveNames() : found->second;
}

std::optional<SaveId> StepNames::latest() const {
  for (const auto& [save, names] : saves | std::views::reverse) {
    if (names.has_manifest()) return save;
  }
  return std::nullopt;
}

std::string StepNames::manifest_of(const std::optional<SaveId>& save) const {
  return save && of(*save).manifest != ManifestState::plain ? manifest_name(*save)
                                                            : kPlainManifestName;
}

void read_plain_manifest(RetryingStorage& handle, const std::string& directory, Step step,
                         StepNames& names) {
  if (names.others.erase(kPlainManifestName) == 0) return;
  const auto head = read_head_at(handle, join_path(directory, kPlainManifestName));
  names.has_unreadable_manifest = !head;
  if (!head) return;
  const SaveId owner{head->sequence, step, head->writer};
  if (!names.of(owner).has_manifest()) names.saves[owner].manifest = ManifestState::plain;
  for (auto& [save, earlier] : names.saves) {
    if (save < owner && earlier.manifest == ManifestState::absent) {
      earlier.manifest = ManifestState::replaced;
    }
  }
}

std::optional<FilePart> read_start(RetryingStorage& handle, const std::string& path,
                                   std::uint64_t most_bytes) {
  try {
    return handle.retry([&] {
      const auto reader = handle.storage().open(path);
      std::string bytes(std::min(reader->size(), most_bytes), '\0');
      bytes.resize(read_fully(*reader, 0, bytes));
      return FilePart{reader->size(), std::move(bytes)};
    });
  } catch (const StorageError& error) {
    if (!is_out_of_reach(error)) throw;
    return std::nullopt;
  }
}

std::optional<CheckpointInfo> read_head_at(RetryingStorage& handle,
                                           const std::string& manifest_path) {
  const auto start = read_start(handle, manifest_path, kManifestHeadBytes);
  return start ? decode_head(start->bytes) : std::nullopt;
}

}  // namespace derail
