#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "model/checkpoint/format/names.h"
#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/streams.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// Smaller pieces are gathered before they are written.
constexpr std::size_t kGatherBytes = 64 << 10;
/// Larger ones are cut, so that each byte is still in the cache when it is written.
constexpr std::size_t kSliceBytes = 1 << 20;

/// One attempt to write one file.
class FileSink {
 public:
  FileSink(std::unique_ptr<Writer> writer, std::uint64_t block_bytes)
      : writer_(std::move(writer)), block_bytes_(block_bytes) {}

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view slice = bytes.substr(0, kSliceBytes);
      bytes.remove_prefix(slice.size());
      hash(slice);
      if (gathered_.size() + slice.size() > kGatherBytes) flush();
      if (slice.size() > kGatherBytes) {
        write_all(*writer_, slice);
      } else {
        gathered_ += slice;
      }
    }
  }

  FileRecord finish(const std::string& name) {
    flush();
    writer_->sync();
    writer_->close();
    if (size_bytes_ % block_bytes_ != 0) checksums_.push_back(hasher_.value());
    return {name, size_bytes_, std::move(checksums_)};
  }

 private:
  void hash(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::string_view part = bytes.substr(0, block_bytes_ - size_bytes_ % block_bytes_);
      bytes.remove_prefix(part.size());
      hasher_.add(part);
      size_bytes_ += part.size();
      if (size_bytes_ % block_bytes_ == 0) checksums_.push_back(std::exchange(hasher_, {}).value());
    }
  }

  void flush() {
    write_all(*writer_, gathered_);
    gathered_.clear();
  }

  std::unique_ptr<Writer> writer_;
  std::uint64_t block_bytes_;
  std::uint64_t size_bytes_ = 0;
  Hasher hasher_;
  std::vector<std::uint64_t> checksums_;
  std::string gathered_;
};

}  // namespace

FolderWriter::FolderWriter(RetryingStorage& handle, std::string folder, std::uint64_t block_bytes)
    : handle_(handle), folder_(std::move(folder)), block_bytes_(block_bytes) {}

void FolderWriter::stream_file(const std::string& name,
                               const std::function<void(const Append& append)>& produce) {
  if (!is_file_name(name) || name == kDataloaderFileName) {
    throw UsageError(fmt::format(
        "\"{}\" cannot name a checkpoint file. Use up to 200 letters, digits, '.', '_' and '-', "
        "with no '.' first; {} is taken.",
        shortened(name), kDataloaderFileName));
  }
  add_file(name, produce);
}

void FolderWriter::add_file(const std::string& name,
                            const std::function<void(const Append& append)>& produce) {
  // Each attempt writes every byte again, so none trusts a file whose fsync failed.
  bool timed_out = false;
  files_.push_back(handle_.retry([&] {
    try {
      FileSink sink(create(join_path(folder_, name)), block_bytes_);
      produce([&](std::string_view bytes) { sink.append(bytes); });
      return sink.finish(name);
    } catch (const StorageError& error) {
      timed_out = timed_out || error.code() == StorageCode::timed_out;
      throw;
    }
  }));
  files_.back().may_land_late = timed_out && handle_.storage().object_store() != nullptr;
}

std::unique_ptr<Writer> FolderWriter::create(const std::string& path) {
  for (Backoff pauses = handle_.backoff();;) {
    try {
      return handle_.storage().create(path);
    } catch (const StorageError& error) {
      if (error.code() != StorageCode::not_found) throw;
      // Rank 0 made the folder, and an NFS client elsewhere sees that late.
      const bool may_be_late =
          handle_.storage().file_system() != nullptr && handle_.env().peers.rank() != 0;
      if (may_be_late && pauses.pause()) {
        refresh_lookups(handle_, folder_);
        continue;
      }
      throw Error(fmt::format(
          "{}. Either the ranks do not share this directory, or another job removed the folder.",
          error.what()));
    }
  }
}

std::vector<FileRecord> FolderWriter::take_files() {
  std::ranges::sort(files_, {}, &FileRecord::name);
  const auto twice = std::ranges::adjacent_find(files_, {}, &FileRecord::name);
  if (twice != files_.end()) throw UsageError(fmt::format("{} was written twice", twice->name));
  return std::exchange(files_, {});
}

}  // namespace derail
