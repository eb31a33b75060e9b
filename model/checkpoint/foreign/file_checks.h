#pragma once

// What can be checked of other tools' files without running those tools. Nothing is unpickled.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/foreign/folder.h"

namespace derail {

/// The names of files that hold training state, in whichever layout.
inline constexpr std::string_view kStateFiles =
    "*.pt *.pth *.bin *.pkl *.ckpt *.safetensors *.distcp";

enum class CheckDepth : std::uint8_t {
  structure,  ///< Headers, indexes and sizes, which show a file that is empty or cut.
  data,       ///< Also every checksum.
  values,     ///< Also that no tensor which can be read has NaN.
};

struct FileChecks {
  /// What was checked, as "zip CRC-32".
  std::set<std::string> methods;
  /// Each names a file.
  std::vector<std::string> problems;
  /// The files in which a changed byte may go unseen.
  std::vector<std::string> without_checksum;
  /// Whether metadata of torch.distributed.checkpoint lists an optimizer's state.
  bool lists_optimizer = false;
};

FileChecks check_files(Storage& storage, const Folder& folder, CheckDepth depth);

/// The files that a *.index.json spreads its tensors over, by path from the folder. Throws Error if
/// one is not in the folder.
std::set<std::string> read_weight_index(Storage& storage, const Folder& folder,
                                        const std::string& name);

/// Calls `check`, and returns what it found wrong with a file. Storage that fails is no fault of
/// the file, so that error passes.
template <typename Check>
std::string problem_of(const Check& check) {
  try {
    check();
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found && error.code() != StorageCode::wrong_kind) throw;
    return error.what();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

}  // namespace derail
