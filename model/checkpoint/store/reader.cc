#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/step_names.h"
#include "model/checkpoint/store/streams.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/env/probe.h"
#include "model/text/json.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// One read from a file system stays in the cache until it is checked. An object store charges by
/// the request.
constexpr std::uint64_t kFileReadBytes = 1 << 20;
constexpr std::uint64_t kObjectReadBytes = 32 << 20;
constexpr std::uint64_t kMaxDataloaderStateBytes = 256 << 20;

class VerifiedReader final : public CheckpointReader {
 public:
  VerifiedReader(RetryingStorage handle, ReaderSource source)
      : handle_(std::move(handle)),
        source_(std::move(source)),
        manifest_(decode_manifest(std::exchange(source_.manifest_text, {}), source_.manifest_path)),
        folder_(join_path(source_.path, folder_name(id_of(manifest_.info)))) {
    manifest_.info.path = source_.path;
    for (const FileRecord& file : manifest_.files) files_.push_back({file.name, file.size_bytes});
  }

  const CheckpointInfo& info() const override { return manifest_.info; }
  const std::vector<CheckpointFile>& files() const override { return files_; }
  std::uint64_t size_of(const std::string& name) const override { return find(name).size_bytes; }
  std::string path_of(const std::string& name) const override { return join_path(folder_, name); }

  void read(const std::string& name, std::uint64_t offset, std::span<char> into) override {
    const FileRecord& file = find(name);
    if (offset > file.size_bytes || into.size() > file.size_bytes - offset) {
      throw CheckpointDamaged(fmt::format("{}: {} bytes at offset {} are needed, but it has {}",
                                          path_of(name), into.size(), offset, file.size_bytes));
    }
    const std::uint64_t block_bytes = manifest_.block_bytes;
    const std::uint64_t most_bytes =
        std::max(block_bytes, on_objects() ? kObjectReadBytes : kFileReadBytes);
    while (!into.empty()) {
      const std::uint64_t skipped = offset % block_bytes;
      std::uint64_t count = std::min<std::uint64_t>(into.size(), most_bytes);
      if (offset + count < file.size_bytes) count -= count % block_bytes;
      if (skipped == 0 && count > 0) {
        read_blocks(file, offset, into.first(count));
      } else {
        const std::string_view part = whole_block(file, offset - skipped).substr(skipped);
        count = part.copy(into.data(), into.size());
      }
      offset += count;
      into = into.subspan(count);
    }
  }

 private:
  bool on_objects() const { return handle_.storage().object_store() != nullptr; }

  const FileRecord& find(const std::string& name) const {
    const auto found = std::ranges::lower_bound(manifest_.files, name, {}, &FileRecord::name);
    if (found == manifest_.files.end() || found->name != name) {
      throw UsageError(fmt::format("{}: it has no file {}", source_.path, shortened(name)));
    }
    return *found;
  }

  std::string_view whole_block(const FileRecord& file, std::uint64_t offset) {
    if (buffered_file_ != &file || buffered_offset_ != offset) {
      buffered_file_ = nullptr;
      buffer_.resize(std::min(manifest_.block_bytes, file.size_bytes - offset));
      read_blocks(file, offset, buffer_);
      buffered_file_ = &file;
      buffered_offset_ = offset;
    }
    return buffer_;
  }

  void read_blocks(const FileRecord& file, std::uint64_t offset, std::span<char> into) {
    fetch(file, offset, into);
    const std::string_view bytes(into.data(), into.size());
    for (std::uint64_t at = 0; at < bytes.size(); at += manifest_.block_bytes) {
      const std::string_view block = bytes.substr(at, manifest_.block_bytes);
      if (source_.is_intact(block, file.checksums[(offset + at) / manifest_.block_bytes])) continue;
      probe<"restore: a block failed its checksum">();
      std::ranges::fill(into, '\0');
      throw CheckpointDamaged(fmt::format("{}: bytes {} to {} do not match their checksum",
                                          path_of(file.name), offset + at,
                                          offset + at + block.size() - 1));
    }
  }

  void fetch(const FileRecord& file, std::uint64_t offset, std::span<char> into) {
    for (Backoff pauses = handle_.backoff();;) {
      std::string problem = "the file is missing";
      handle_.succeeds_unless(StorageCode::not_found,
                              [&] { problem = try_to_fetch(file, offset, into); });
      if (problem.empty()) return;
      if (!on_objects()) {
        refresh_lookups(handle_, source_.path);
        refresh_lookups(handle_, folder_);
      }
      const auto head = read_head_at(handle_, source_.manifest_path);
      bool gone = !head || id_of(*head) != id_of(manifest_.info);
      if (!gone && on_objects() && is_remnant()) {
        probe<"corner: a late manifest lands during a read">();
        gone = true;
      }
      // What an NFS client shows may be out of date, for the file or for the manifest.
      const bool may_be_late = !on_objects() && (!gone || (source_.found_elsewhere && !head));
      if (may_be_late && pauses.pause()) continue;
      if (!gone) throw CheckpointDamaged(fmt::format("{}: {}", path_of(file.name), problem));
      throw CheckpointGone(fmt::format(
          "{}: the checkpoint is gone: it was pruned or saved again while it was being read",
          source_.path));
    }
  }

  /// Whether only the files are left that late puts could have brought back. The manifest has then
  /// landed after its save was removed.
  bool is_remnant() {
    return std::ranges::all_of(manifest_.files, [&](const FileRecord& file) {
      return file.may_land_late || !kind_of(handle_, path_of(file.name));
    });
  }

  /// Returns what is wrong with the file, if anything.
  std::string try_to_fetch(const FileRecord& file, std::uint64_t offset, std::span<char> into) {
    // The handle is kept only if it worked: after ESTALE, the path must be looked up again.
    std::unique_ptr<Reader> reader = std::move(open_reader_);
    if (!reader || open_file_ != &file) reader = handle_.storage().open(path_of(file.name));
    if (reader->size() != file.size_bytes) {
      return fmt::format("it has {} bytes, but {} were saved", reader->size(), file.size_bytes);
    }
    if (read_fully(*reader, offset, into) != into.size()) return "it was cut short";
    open_reader_ = std::move(reader);
    open_file_ = &file;
    return {};
  }

  RetryingStorage handle_;
  ReaderSource source_;
  Manifest manifest_;
  std::string folder_;
  std::vector<CheckpointFile> files_;
  const FileRecord* open_file_ = nullptr;
  std::unique_ptr<Reader> open_reader_;
  const FileRecord* buffered_file_ = nullptr;
  std::uint64_t buffered_offset_ = 0;
  std::string buffer_;
};

}  // namespace

bool block_is_intact(std::string_view block, std::uint64_t checksum) {
  return hash_bytes(block) == checksum;
}

std::unique_ptr<CheckpointReader> make_reader(RetryingStorage handle, ReaderSource source) {
  return std::make_unique<VerifiedReader>(std::move(handle), std::move(source));
}

bool CheckpointReader::has_file(const std::string& name) const {
  return std::ranges::binary_search(files(), name, {}, &CheckpointFile::name);
}

std::string CheckpointReader::read_file(const std::string& name, std::uint64_t limit_bytes) {
  const std::uint64_t size_bytes = size_of(name);
  if (size_bytes > limit_bytes) {
    throw CheckpointDamaged(
        fmt::format("{}: it has {} bytes, and the limit for this kind of file is {}", path_of(name),
                    size_bytes, limit_bytes));
  }
  std::string bytes(size_bytes, '\0');
  read(name, 0, bytes);
  return bytes;
}

DataloaderState CheckpointReader::dataloader_state() {
  const std::string name(kDataloaderFileName);
  const Json state = parse_json(read_file(name, kMaxDataloaderStateBytes), path_of(name));
  return decode_dataloader_state(JsonView(state, path_of(name)));
}

}  // namespace derail
