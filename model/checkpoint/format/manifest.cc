#include "model/checkpoint/format/manifest.h"

#include <fmt/format.h>

#include <iterator>
#include <limits>

#include "model/checkpoint/format/manifest_scan.h"
#include "model/checkpoint/format/names.h"
#include "model/env/hash.h"
#include "model/text/json.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::string_view kFormatName = "derail-checkpoint";

std::string seal_of(std::string_view members) {
  return fmt::format("\"checksum\": \"{:016x}\"}}\n", hash_bytes(members));
}

std::uint64_t hex_of(std::string_view digits, const JsonView& place) {
  const auto value = parse_hex(digits);
  if (!value) place.fail("expected 16 lower-case hexadecimal digits");
  return *value;
}

std::uint64_t hex_of(const JsonView& value) { return hex_of(value.string(), value); }

CheckpointInfo head_of(const JsonView& root) {
  const JsonView mark = root["eval_log"];
  CheckpointInfo info{
      .step = root["step"].integer(0),
      .sequence = root["sequence"].integer(1, kMaxSequence),
      .writer = hex_of(root["writer"]),
      .size_bytes = static_cast<std::uint64_t>(root["size_bytes"].integer(0, kMaxCheckpointBytes)),
      .world_size =
          static_cast<int>(root["world_size"].integer(1, std::numeric_limits<int>::max())),
      .eval_mark = {.length_bytes = static_cast<std::uint64_t>(mark["length_bytes"].integer(0)),
                    .tail_checksum = hex_of(mark["tail_checksum"]),
                    .voids_results = mark["voids_results"].boolean()}};
  info.highest_step = root["highest_step"].integer(info.step);
  return info;
}

FileRecord file_of(const JsonView& item, std::uint64_t block_bytes) {
  FileRecord file{item["name"].string()};
  if (!is_file_name(file.name)) {
    item["name"].fail(fmt::format("\"{}\" is not a plain name inside the checkpoint's directory",
                                  shortened(file.name)));
  }
  file.size_bytes = item["size_bytes"].integer(0, kMaxCheckpointBytes);
  const JsonView checksums = item["checksums"];
  const std::string_view digits = checksums.string();
  const std::uint64_t blocks = (file.size_bytes + block_bytes - 1) / block_bytes;
  if (digits.size() != blocks * kChecksumDigits) {
    item.fail(fmt::format("{} is said to have {} bytes, but has {}", file.name, file.size_bytes,
                          counted(digits.size() / kChecksumDigits, "block checksum")));
  }
  file.checksums.reserve(blocks);
  for (std::size_t at = 0; at < digits.size(); at += kChecksumDigits) {
    file.checksums.push_back(hex_of(digits.substr(at, kChecksumDigits), checksums));
  }
  file.may_land_late = item.boolean_or("may_land_late", false);
  return file;
}

Manifest manifest_of(const JsonView& root, bool sealed, const std::string& path) {
  root["format"].one_of({kFormatName});
  if (const std::int64_t version = root["version"].integer(1); version > kFormatVersion) {
    const std::string newer =
        fmt::format("{}: format version {} is newer than this derail reads ({})", path, version,
                    kFormatVersion);
    if (sealed) throw NewerFormat(newer + ". Upgrade derail.");
    throw CheckpointDamaged(newer + ", and the manifest does not match its checksum");
  }
  Manifest manifest{head_of(root)};
  if (const std::string folder = folder_name(id_of(manifest.info));
      root["folder"].string() != folder) {
    root["folder"].fail(fmt::format("expected \"{}\", inside the checkpoint's directory", folder));
  }
  manifest.block_bytes = root["block_bytes"].integer(1, kMaxBlockBytes);
  manifest.files = decode_files(root["files"], manifest.block_bytes);
  std::uint64_t total = 0;
  for (const FileRecord& file : manifest.files) total += file.size_bytes;
  if (total != manifest.info.size_bytes) {
    root["size_bytes"].fail(fmt::format("the files add up to {}", total));
  }
  return manifest;
}

}  // namespace

std::string seal(std::string members) {
  members += seal_of(members);
  return members;
}

bool is_sealed(std::string_view text) {
  static const std::size_t seal_bytes = seal_of("").size();
  return text.size() > seal_bytes &&
         text.ends_with(seal_of(text.substr(0, text.size() - seal_bytes)));
}

std::string encode_head(const CheckpointInfo& info) {
  return fmt::format(
      R"({{"format": "{}", "version": {}, "step": {}, "sequence": {}, "writer": "{:016x}", )"
      R"("highest_step": {}, "world_size": {}, "size_bytes": {}, "eval_log": )"
      R"({{"length_bytes": {}, "tail_checksum": "{:016x}", "voids_results": {}}},)"
      "\n",
      kFormatName, kFormatVersion, info.step, info.sequence, info.writer, info.highest_step,
      info.world_size, info.size_bytes, info.eval_mark.length_bytes, info.eval_mark.tail_checksum,
      info.eval_mark.voids_results);
}

std::optional<CheckpointInfo> decode_head(std::string_view bytes) {
  const std::size_t end = bytes.find(",\n");
  if (end == std::string_view::npos) return std::nullopt;
  try {
    const Json head = parse_json(std::string(bytes.substr(0, end)) + "}", "");
    return head_of(JsonView(head, ""));
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

std::string encode_manifest(const Manifest& manifest) {
  return seal(fmt::format("{}\"folder\": \"{}\", \"block_bytes\": {}, \"files\": {},\n",
                          encode_head(manifest.info), folder_name(id_of(manifest.info)),
                          manifest.block_bytes, encode_files(manifest.files)));
}

Manifest decode_manifest(std::string_view text, const std::string& path) {
  // The checksum is reported last, because every other fault says more about what happened.
  const bool sealed = is_sealed(text);
  if (auto scanned = sealed ? scan_manifest(text) : std::nullopt) return std::move(*scanned);
  Manifest manifest;
  try {
    const Json root = parse_json(text, path);
    manifest = manifest_of(JsonView(root, path), sealed, path);
  } catch (const NewerFormat&) {
    throw;
  } catch (const UsageError& error) {
    throw CheckpointDamaged(error.what());
  }
  if (!sealed) {
    throw CheckpointDamaged(fmt::format("{}: the manifest does not match its checksum", path));
  }
  return manifest;
}

std::string encode_files(const std::vector<FileRecord>& files) {
  std::string text = "[";
  const auto out = std::back_inserter(text);
  for (const FileRecord& file : files) {
    fmt::format_to(out, "{}\n  {{\"name\": \"{}\", \"size_bytes\": {}, \"checksums\": \"",
                   &file == files.data() ? "" : ",", file.name, file.size_bytes);
    for (const std::uint64_t checksum : file.checksums) text += to_hex(checksum);
    text += file.may_land_late ? R"(", "may_land_late": true})" : "\"}";
  }
  return text + "]";
}

std::vector<FileRecord> decode_files(const JsonView& list, std::uint64_t block_bytes) {
  std::vector<FileRecord> files;
  for (const JsonView& item : list.items()) {
    FileRecord file = file_of(item, block_bytes);
    if (!files.empty() && file.name <= files.back().name) {
      item.fail(fmt::format("{} is repeated, or out of order", file.name));
    }
    files.push_back(std::move(file));
  }
  return files;
}

std::string encode_dataloader_state(const DataloaderState& state) {
  std::string text = "{";
  for (const auto& [key, position] : state) {
    text += fmt::format("{}{}: {}", text.size() > 1 ? ", " : "", dump_json(key), position);
  }
  return text + "}";
}

DataloaderState decode_dataloader_state(const JsonView& object) {
  DataloaderState state;
  for (const auto& [key, position] : object.members()) state[key] = position.integer();
  return state;
}

}  // namespace derail
