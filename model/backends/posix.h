#pragma once

#include <memory>

#include "model/env/storage.h"

namespace derail {

/// The machine's own file systems, NFS mounts included.
std::unique_ptr<FileSystem> open_posix_storage();

}  // namespace derail
