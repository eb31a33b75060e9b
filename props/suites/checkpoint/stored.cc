#include "props/suites/checkpoint/stored.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/text/json.h"

namespace derail::props {
namespace {

std::optional<ParsedManifest> parse_manifest(const std::string& manifest) {
  try {
    const Json document = parse_json(manifest, "manifest");
    const JsonView view(document, "manifest");
    ParsedManifest parsed{{view["sequence"].integer(), view["step"].integer()}};
    const std::string& writer = view["writer"].string();
    std::from_chars(writer.data(), writer.data() + writer.size(), parsed.name.writer, 16);
    for (const JsonView& file : view["files"].items()) {
      parsed.files.emplace_back(join_path(view["folder"].string(), file["name"].string()),
                                file["size_bytes"].integer());
    }
    return parsed;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

SaveNumber save_in(std::string_view dataloader_state) {
  const std::size_t key = dataloader_state.find(fmt::format("\"{}\"", kSaveKey));
  const std::size_t digits = dataloader_state.find_first_of("0123456789", key);
  SaveNumber save = -1;
  if (digits != std::string_view::npos) {
    std::from_chars(dataloader_state.begin() + digits, dataloader_state.end(), save);
  }
  return save;
}

}  // namespace

std::optional<Step> step_in_name(std::string_view name) {
  constexpr std::string_view kPrefix = "model.ckpt-";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.remove_prefix(kPrefix.size());
  Step step = -1;
  std::from_chars(name.begin(), name.end(), step);
  if (step < 0 || std::to_string(step) != name) return std::nullopt;
  return step;
}

std::vector<Entry> entries_of(Storage& storage, const std::string& directory) {
  // Asking first is much quicker than an exception.
  if (storage.file_system() != nullptr) {
    const auto status = storage.stat(directory);
    if (!status || status->kind != EntryKind::directory) return {};
  }
  return storage.list(directory);
}

std::optional<std::string> bytes_of(Storage& storage, const std::string& path) {
  const auto status = storage.stat(path);
  if (!status || status->kind != EntryKind::file) return std::nullopt;
  return read_file(storage, path, status->size_bytes);
}

std::vector<StoredCheckpoint> StoredReader::read(Storage& storage, const std::string& directory) {
  std::vector<StoredCheckpoint> found;
  for (const Entry& entry : entries_of(storage, directory)) {
    if (!entry.name.starts_with("manifest")) continue;
    const std::string path = join_path(directory, entry.name);
    const std::string manifest = bytes_of(storage, path).value_or("");
    if (manifest != kFence) found.push_back(read_one(storage, directory, path, manifest));
  }
  return found;
}

StoredCheckpoint StoredReader::read_one(Storage& storage, const std::string& directory,
                                        const std::string& manifest_path,
                                        const std::string& manifest) {
  const std::uint64_t hash = hash_bytes(manifest);
  StoredCheckpoint stored{.digest = hash, .paths = {manifest_path}};
  const auto [parsed, is_new] = manifests_.try_emplace(hash);
  if (is_new) parsed->second = parse_manifest(manifest);
  if (!parsed->second) {
    stored.flaw = "its manifest cannot be read";
    return stored;
  }
  stored.name = parsed->second->name;
  for (const auto& [name, size_bytes] : parsed->second->files) {
    const std::string& path = stored.paths.emplace_back(join_path(directory, name));
    const std::optional<std::string> bytes = bytes_of(storage, path);
    if (!bytes || bytes->size() != size_bytes) {
      stored.flaw = bytes ? fmt::format("{} has {} of its {} bytes", base_name(name), bytes->size(),
                                        size_bytes)
                          : fmt::format("{} is missing", base_name(name));
      stored.is_remnant = std::ranges::all_of(parsed->second->files, [&](const ListedFile& file) {
        return !storage.stat(join_path(directory, file.path));
      });
      return stored;
    }
    stored.digest = hash_bytes(*bytes, stored.digest);
    if (name.ends_with("dataloader_state.json")) stored.save = save_in(*bytes);
  }
  if (stored.save < 0) stored.flaw = "its dataloader state is not what was saved";
  return stored;
}

}  // namespace derail::props
