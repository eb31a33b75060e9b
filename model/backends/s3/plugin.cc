#include "model/backends/s3/plugin.h"

#include "model/backends/s3/store.h"

void derail_s3_storage(const derail::S3Settings& settings, derail::StorageFactory& factory) {
  factory = derail::s3_storage(settings);
}
