#pragma once

#include <string>
#include <vector>

#include "model/checkpoint/store/retrying_storage.h"

namespace derail {

/// Deletes them from an object store in full batches, and tries again those that fail. Goes on
/// after a batch that fails for good, and throws at the end.
void remove_keys(RetryingStorage& handle, std::vector<std::string> keys);

}  // namespace derail
