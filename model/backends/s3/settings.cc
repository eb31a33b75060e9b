#include "model/backends/s3/settings.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "model/os/exec.h"
#include "model/text/words.h"

namespace derail {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace

S3Address parse_s3_url(std::string_view url) {
  const auto refuse = [&](std::string_view cause) {
    return UsageError(fmt::format("{}: {}", shortened(url, 200), cause));
  };
  if (!url.starts_with(kS3Scheme)) throw refuse("it is not of the form s3://bucket/prefix");
  const std::string_view rest = url.substr(kS3Scheme.size());
  const std::size_t slash = rest.find('/');
  const std::string_view bucket = rest.substr(0, slash);
  if (bucket.empty()) throw refuse("it names no bucket; write s3://bucket/prefix");
  if (bucket.find_first_of(":@?#% ") != std::string_view::npos) {
    throw refuse("that is no bucket's name. A server's address goes in AWS_ENDPOINT_URL.");
  }
  if (slash == std::string_view::npos) return {std::string(bucket), ""};
  const std::string_view path = rest.substr(slash);
  const std::string closed = fmt::format("{}{}", path, path.ends_with('/') ? "" : "/");
  for (const std::string_view part : {"//", "/./", "/../"}) {
    if (closed.find(part) != std::string::npos) {
      throw refuse(R"(a key may not have an empty, "." or ".." part)");
    }
  }
  return {std::string(bucket), std::string(path.substr(1))};
}

S3Settings s3_settings_from_environment() {
  S3Settings settings;
  for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}) {
    settings.endpoint = variable(name);
    if (settings.endpoint.empty()) continue;
    if (settings.endpoint.starts_with("http://") || settings.endpoint.starts_with("https://"))
      break;
    throw UsageError(fmt::format("{}: \"{}\" must start with https:// or http://", name,
                                 shortened(settings.endpoint)));
  }
  settings.oss = settings.endpoint.find(".aliyuncs.com") != std::string::npos;
  settings.equal_parts = settings.endpoint.find(".r2.cloudflarestorage.com") != std::string::npos;

  const std::string addressing = variable("DERAIL_S3_ADDRESSING");
  if (addressing.empty()) {
    // A private server seldom has a name for each bucket, and OSS accepts nothing else.
    settings.virtual_hosts = settings.endpoint.empty() || settings.oss;
  } else if (addressing == "virtual" || addressing == "path") {
    settings.virtual_hosts = addressing == "virtual";
  } else {
    throw UsageError("DERAIL_S3_ADDRESSING: " +
                     unknown_word("style", addressing, {"path", "virtual"}));
  }
  if (const std::string timeout = variable("DERAIL_S3_TIMEOUT"); !timeout.empty()) {
    // The HTTP client counts whole seconds, and takes 0 for no limit.
    settings.timeout = std::max<std::chrono::milliseconds>(
        parse_duration(timeout, "DERAIL_S3_TIMEOUT"), std::chrono::seconds(1));
  }
  // The SDK for C++ does not read this one itself.
  settings.ca_bundle = variable("AWS_CA_BUNDLE");
  if (!settings.ca_bundle.empty() && !settings.endpoint.starts_with("http://") &&
      ::access(settings.ca_bundle.c_str(), R_OK) != 0) {
    const std::string cause = error_text(errno);
    throw UsageError(
        fmt::format("AWS_CA_BUNDLE: {}: {}", shortened(settings.ca_bundle, 200), cause));
  }
  return settings;
}

std::size_t next_part_bytes(const S3Settings& settings, std::size_t parts_sent) {
  return settings.part_bytes << (settings.equal_parts ? 0 : parts_sent / 2500);
}

bool is_directory_bucket(std::string_view bucket) {
  // The second is that of an access point.
  return bucket.ends_with("--x-s3") || bucket.ends_with("--xa-s3");
}

StorageCode s3_error_code(int status, std::string_view name) {
  // Not not_found, which callers take to mean that there is no checkpoint yet.
  if (name == "NoSuchBucket" || name == "NoSuchUpload") return StorageCode::io;
  if (name == "SlowDown" || name == "ConditionalRequestConflict" || status == 429) {
    return StorageCode::busy;
  }
  // The bytes changed on their way, and the server refused them.
  if (name == "BadDigest") return StorageCode::busy;
  if (name == "AccessDenied" || status == 401 || status == 403) return StorageCode::denied;
  if (name == "NoSuchKey" || status == 404) return StorageCode::not_found;
  if (name == "FileAlreadyExists" || status == 412) return StorageCode::already_exists;
  if (name == "QuotaExceeded" || status == 507) return StorageCode::no_space;
  if (name == "NotImplemented" || status == 501) return StorageCode::unsupported;
  // With no reply, or a server's or a proxy's own failure, nobody knows if the request took effect.
  const bool unknown_outcome = status <= 0 || status == 408 || status >= 500 ||
                               name == "InternalError" || name == "RequestTimeout";
  return unknown_outcome ? StorageCode::timed_out : StorageCode::io;
}

}  // namespace derail
