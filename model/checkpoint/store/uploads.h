#pragma once

// A job that is killed while it puts a large file leaves parts on an object store, and perhaps no
// key at all.

#include <map>
#include <string>
#include <vector>

#include "model/checkpoint/format/names.h"
#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

using SaveUploads = std::map<SaveId, std::vector<Upload>>;

/// The unfinished uploads into the folders of our saves, and no others. None on a file system.
SaveUploads list_save_uploads(RetryingStorage& handle, const std::string& model_dir);

}  // namespace derail
