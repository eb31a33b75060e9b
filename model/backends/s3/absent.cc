#include "model/backends/s3/store.h"

namespace derail {

StorageFactory s3_storage(const S3Settings& /*settings*/) {
  throw UsageError(
      "s3:// needs aws-sdk-cpp, and this build was made without it. Install the SDK and configure "
      "again with -DDERAIL_S3=ON.");
}

}  // namespace derail
