#include "model/checkpoint/format/manifest_scan.h"

#include <charconv>
#include <limits>
#include <utility>

#include "model/checkpoint/format/names.h"

namespace derail {
namespace {

/// Once a step has failed, what the others return means nothing.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  bool ok() const { return ok_; }
  std::size_t left() const { return rest_.size(); }
  void require(bool condition) { ok_ = ok_ && condition; }

  bool take(std::string_view literal) {
    if (!ok_ || !rest_.starts_with(literal)) return false;
    rest_.remove_prefix(literal.size());
    return true;
  }
  Cursor& after(std::string_view literal) {
    require(take(literal));
    return *this;
  }

  std::int64_t number(std::int64_t least,
                      std::int64_t most = std::numeric_limits<std::int64_t>::max()) {
    std::int64_t value = 0;
    const auto result = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    const std::string_view digits = cut(result.ptr - rest_.data());
    require(result.ec == std::errc() && least <= value && value <= most &&
            (digits.size() == 1 || digits.front() > '0'));
    return value;
  }
  std::uint64_t hex() {
    const auto value = parse_hex(cut(kChecksumDigits));
    require(value.has_value());
    return value.value_or(0);
  }
  std::string_view up_to_quote() { return cut(rest_.find('"')); }

 private:
  std::string_view cut(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  bool ok_ = true;
};

CheckpointInfo take_head(Cursor& at) {
  CheckpointInfo info;
  info.step = at.after(R"({"format": "derail-checkpoint", "version": 1, "step": )").number(0);
  info.sequence = at.after(R"(, "sequence": )").number(1, kMaxSequence);
  info.writer = at.after(R"(, "writer": ")").hex();
  info.highest_step = at.after(R"(", "highest_step": )").number(info.step);
  info.world_size =
      static_cast<int>(at.after(R"(, "world_size": )").number(1, std::numeric_limits<int>::max()));
  info.size_bytes = at.after(R"(, "size_bytes": )").number(0, kMaxCheckpointBytes);
  info.eval_mark.length_bytes = at.after(R"(, "eval_log": {"length_bytes": )").number(0);
  info.eval_mark.tail_checksum = at.after(R"(, "tail_checksum": ")").hex();
  info.eval_mark.voids_results = at.after(R"(", "voids_results": )").take("true");
  at.after(info.eval_mark.voids_results ? "},\n" : "false},\n");
  return info;
}

FileRecord take_file(Cursor& at, std::uint64_t block_bytes) {
  FileRecord file{std::string(at.after("\n  {\"name\": \"").up_to_quote())};
  at.require(is_file_name(file.name));
  file.size_bytes = at.after(R"(", "size_bytes": )").number(0, kMaxCheckpointBytes);
  at.after(R"(, "checksums": ")");
  for (std::uint64_t offset = 0; at.ok() && offset < file.size_bytes; offset += block_bytes) {
    file.checksums.push_back(at.hex());
  }
  at.after("\"}");
  return file;
}

}  // namespace

std::optional<Manifest> scan_manifest(std::string_view text) {
  Cursor at(text);
  Manifest manifest{take_head(at)};
  at.after(R"("folder": ")").after(folder_name(id_of(manifest.info)));
  manifest.block_bytes = at.after(R"(", "block_bytes": )").number(1, kMaxBlockBytes);
  at.after(R"(, "files": [)");
  std::uint64_t total_bytes = 0;
  do {
    FileRecord file = take_file(at, manifest.block_bytes);
    at.require(manifest.files.empty() || manifest.files.back().name < file.name);
    total_bytes += file.size_bytes;
    manifest.files.push_back(std::move(file));
  } while (at.take(","));
  at.after("],\n\"checksum\": \"").hex();
  at.after("\"}\n");
  if (!at.ok() || at.left() > 0 || total_bytes != manifest.info.size_bytes) return std::nullopt;
  return manifest;
}

}  // namespace derail
