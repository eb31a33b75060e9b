#include "model/backends/storage_for.h"

#include <fmt/format.h>

#include "model/backends/local.h"
#include "model/backends/posix.h"
#include "model/backends/s3/settings.h"
#include "model/backends/s3/store.h"
#include "model/text/words.h"

namespace derail {

StorageFactory storage_for(const std::string& location) {
  const std::size_t colon = location.find("://");
  if (colon == std::string::npos || location.find('/') < colon) return open_posix_storage;
  if (!location.starts_with(kS3Scheme)) {
    throw UsageError(fmt::format(
        "{}: only local paths and s3:// URLs are supported. For OSS and other stores that speak "
        "S3, write s3://bucket/prefix and set AWS_ENDPOINT_URL.",
        shortened(location, 200)));
  }
  parse_s3_url(location);
  return s3_storage(s3_settings_from_environment());
}

Env standalone_env(const std::string& location) {
  return {no_peers(), thread_tasks(), stderr_log(), storage_for(location)};
}

}  // namespace derail
