#pragma once

// The AWS SDK is some forty shared libraries, which take longer to load than most commands take to
// run. So derail's programs load libderail-s3.so, which links them, only when they meet s3://.

#include "model/backends/s3/settings.h"

/// The one function of libderail-s3.so. Sets `factory` to s3_storage(settings). If they name no
/// bundle of certificate authorities, it is any cacert.pem beside the plugin.
extern "C" void derail_s3_storage(const derail::S3Settings& settings,
                                  derail::StorageFactory& factory);
