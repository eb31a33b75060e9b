#pragma once

#include <string>

#include "model/env/env.h"

namespace derail {

/// Opens handles on the real storage that holds `location`: a local path, or "s3://bucket/prefix".
/// The handles take `location`, and paths below it, as they are written. docs/ckpt.md lists the
/// environment variables that S3 reads.
///
/// Does no I/O. Throws UsageError for a malformed URL, another scheme, or S3 in a build without it.
StorageFactory storage_for(const std::string& location);

/// The outside world of a process that works on `location` by itself, and logs to stderr.
Env standalone_env(const std::string& location);

}  // namespace derail
