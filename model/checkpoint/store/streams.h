#pragma once

// The checksummed ways into and out of a checkpoint's files.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/checkpoint/format/manifest.h"
#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

/// Writes one rank's files, durably, into the folder of a save.
class FolderWriter final : public CheckpointWriter {
 public:
  FolderWriter(RetryingStorage& handle, std::string folder, std::uint64_t block_bytes);

  void stream_file(const std::string& name,
                   const std::function<void(const Append& append)>& produce) override;
  /// Also takes the manager's own names.
  void add_file(const std::string& name, const std::function<void(const Append& append)>& produce);
  /// In order of name.
  std::vector<FileRecord> take_files();

 private:
  std::unique_ptr<Writer> create(const std::string& path);

  RetryingStorage& handle_;
  std::string folder_;
  std::uint64_t block_bytes_;
  std::vector<FileRecord> files_;
};

bool block_is_intact(std::string_view block, std::uint64_t checksum);

struct ReaderSource {
  /// The checkpoint's directory.
  std::string path;
  std::string manifest_path;
  std::string manifest_text;
  /// Another machine found the checkpoint, so this one may not see it yet.
  bool found_elsewhere = false;
  std::function<bool(std::string_view block, std::uint64_t checksum)> is_intact = block_is_intact;
};

std::unique_ptr<CheckpointReader> make_reader(RetryingStorage handle, ReaderSource source);

}  // namespace derail
