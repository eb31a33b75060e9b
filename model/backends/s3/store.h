#pragma once

#include "model/backends/s3/settings.h"
#include "model/env/storage.h"

namespace derail {

/// Handles whose paths and keys are whole URLs, "s3://bucket/key". Throws UsageError in a build
/// without aws-sdk-cpp.
StorageFactory s3_storage(const S3Settings& settings);

}  // namespace derail
