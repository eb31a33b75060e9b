#pragma once

// The files of torch.save. One is a zip, unless `_use_new_zipfile_serialization` was off: it is
// then in the legacy format, which is five pickles and after them the bytes of each storage.

#include <string>
#include <string_view>
#include <vector>

#include "model/checkpoint/foreign/pickle.h"
#include "model/checkpoint/format/safetensors.h"

namespace derail {

/// A storage as a flat tensor, named by its key and with no offset. The dtype is empty for a class
/// that is not known.
StoredTensor tensor_of(const std::string& key, const PickledStorage& storage);

/// Whether it starts as a file in the legacy format does, however soon it ends.
bool is_legacy_torch_file(Reader& reader);

struct LegacyTorchFile {
  /// Of the object that was saved.
  std::string pickle;
  std::vector<StoredTensor> storages;
};

/// Reads no tensor. Throws Error, naming `path`, if the file is cut.
LegacyTorchFile read_legacy_torch_file(Reader& reader, const std::string& path);

/// scan_pickle for the object in a file of either format. Reads no tensor.
void scan_torch_file(Storage& storage, const std::string& path, const PickleVisitor& visit);

}  // namespace derail
