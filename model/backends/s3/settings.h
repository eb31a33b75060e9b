#pragma once

// What the S3 back end decides without the SDK.

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "model/env/storage.h"

namespace derail {

inline constexpr std::string_view kS3Scheme = "s3://";

struct S3Address {
  std::string bucket;
  std::string key;
};

/// Throws UsageError for a URL with no bucket, or with an empty, "." or ".." part, which clients
/// and servers rewrite in different ways.
S3Address parse_s3_url(std::string_view url);

/// Region and credentials are not here: the SDK finds them in its usual places.
struct S3Settings {
  /// Empty for Amazon's own.
  std::string endpoint;
  /// Whether the bucket is part of the host name, and not of the path.
  bool virtual_hosts = true;
  /// Alibaba's OSS has a header of its own for a conditional put.
  bool oss = false;
  /// A request is given up once it has made no progress for this long.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  std::size_t part_bytes = 16 << 20;
  /// Cloudflare's R2 takes only parts of one size.
  bool equal_parts = false;
  /// A PEM file of the certificate authorities to trust. Empty for curl's own.
  std::string ca_bundle;
};

/// The size of an upload's next part. S3 takes 10,000, so where they may differ they grow: from
/// 16 MiB, that is room for 585 GiB instead of 156.
std::size_t next_part_bytes(const S3Settings& settings, std::size_t parts_sent);

/// Whether the name is that of an S3 Express bucket.
bool is_directory_bucket(std::string_view bucket);

/// Throws UsageError, naming the variable, for a bad value.
S3Settings s3_settings_from_environment();

/// What an error means. `status` is HTTP's, or 0 or less if there was no reply; `name` is S3's,
/// such as "SlowDown", and may be empty.
StorageCode s3_error_code(int status, std::string_view name);

}  // namespace derail
