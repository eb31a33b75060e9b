// The only file that includes the SDK, which is slow to compile.

#include "model/backends/s3/store.h"

#include <aws/core/Aws.h>
#include <aws/core/client/DefaultRetryStrategy.h>
#include <aws/core/utils/HashingUtils.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/DeleteObjectsRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>
#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <stdexcept>
#include <thread>

#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

namespace api = Aws::S3::Model;
using Client = Aws::S3::S3Client;

std::unique_ptr<Client> connect(const S3Settings& settings) {
  // Never shut down: a handle may outlive any static object that could do it.
  [[maybe_unused]] static const bool started = [] {
    Aws::SDKOptions options;
    options.httpOptions.installSigPipeHandler = true;
    Aws::InitAPI(options);
    return true;
  }();
  Aws::Client::ClientConfigurationInitValues start;
  start.shouldDisableIMDS = !settings.endpoint.empty();
  Aws::S3::S3ClientConfiguration config(start);
  if (!settings.endpoint.empty()) config.endpointOverride = settings.endpoint;
  if (!settings.ca_bundle.empty()) config.caFile = settings.ca_bundle;
  config.useVirtualAddressing = settings.virtual_hosts;
  config.connectTimeoutMs = config.requestTimeoutMs = settings.timeout.count();
  // A hidden retry would report only how the last try went, while the first may still land.
  config.retryStrategy = std::make_shared<Aws::Client::DefaultRetryStrategy>(0);
  config.disableExpectHeader = true;
  // Many servers reject the SDK's trailing checksums, so requests carry Content-MD5 instead.
  config.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  config.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  return std::make_unique<Client>(config);
}

template <typename Outcome>
auto checked(std::string_view call, const std::string& url, Outcome outcome) {
  if (outcome.IsSuccess()) return outcome.GetResultWithOwnership();
  const auto& error = outcome.GetError();
  const int status = static_cast<int>(error.GetResponseCode());
  // A transfer that breaks off keeps the status that it began with.
  const bool replied = status > 0 && error.GetErrorType() != Aws::S3::S3Errors::NETWORK_CONNECTION;
  const StorageCode code = s3_error_code(replied ? status : 0, error.GetExceptionName());
  std::string cause = shortened(error.GetMessage(), 200);
  // A server that is not trusted, or a bundle that cannot be read. No retry would cure either.
  if (!replied && (cause.starts_with("curlCode: 60,") || cause.starts_with("curlCode: 77,"))) {
    throw StorageError(StorageCode::io, call, url,
                       cause + " (set AWS_CA_BUNDLE to a PEM file of the authorities to trust)");
  }
  if (replied)
    cause = fmt::format("HTTP {} {}: {}", status, shortened(error.GetExceptionName()), cause);
  if (code == StorageCode::denied) cause += " (check AWS_ACCESS_KEY_ID or AWS_PROFILE)";
  if (status == 301) cause += " (set AWS_REGION to the bucket's region)";
  throw StorageError(code, call, url, cause);
}

/// For requests that change nothing visible, however often they land.
template <typename Send>
auto repeated(std::string_view call, const std::string& url, const Send& send) {
  constexpr int kTries = 3;
  for (int tries = 1;; ++tries) {
    try {
      return checked(call, url, send());
    } catch (const StorageError& error) {
      if (!error.transient() || tries == kTries) throw;
      std::this_thread::sleep_for(std::chrono::milliseconds(25 << tries));
    }
  }
}

template <typename Request>
Request request_for(const std::string& url) {
  const S3Address address = parse_s3_url(url);
  Request request;
  request.SetBucket(address.bucket);
  request.SetKey(address.key);
  return request;
}

/// Sends bytes without copying them.
class Body : public Aws::IOStream {
 public:
  explicit Body(std::string_view bytes)
      : Aws::IOStream(nullptr),
        buffer_(reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())), bytes.size()) {
    rdbuf(&buffer_);
  }

 private:
  Aws::Utils::Stream::PreallocatedStreamBuf buffer_;
};

std::string content_md5(std::string_view bytes) {
  using Hashing = Aws::Utils::HashingUtils;
  Body body(bytes);
  return Hashing::Base64Encode(bytes.empty() ? Hashing::CalculateMD5(std::string())
                                             : Hashing::CalculateMD5(body));
}

template <typename Request>
Request& with_body(Request& request, std::string_view bytes) {
  // A bucket with Object Lock takes no put or part without a checksum.
  request.SetContentMD5(content_md5(bytes));
  request.SetBody(std::make_shared<Body>(bytes));
  request.SetContentLength(static_cast<long long>(bytes.size()));
  request.SetContentType("application/octet-stream");
  return request;
}

api::HeadObjectResult head(Client& client, std::string_view call, const std::string& url) {
  if (parse_s3_url(url).key.empty()) throw StorageError(StorageCode::not_found, call, url);
  const auto request = request_for<api::HeadObjectRequest>(url);
  return repeated(call, url, [&] { return client.HeadObject(request); });
}

class S3Reader final : public Reader {
 public:
  S3Reader(Client& client, const std::string& url) : client_(client), url_(url) {
    const api::HeadObjectResult object = head(client, "open", url);
    size_ = object.GetContentLength();
    version_ = object.GetETag();
  }

  std::uint64_t size() const override { return size_; }

  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    if (offset >= size_ || into.empty()) return 0;
    const std::size_t count = std::min<std::uint64_t>(into.size(), size_ - offset);
    auto request = request_for<api::GetObjectRequest>(url_);
    request.SetRange(fmt::format("bytes={}-{}", offset, offset + count - 1));
    if (!version_.empty()) request.SetIfMatch(version_);
    try {
      const auto reply = repeated("read", url_, [&] { return client_.GetObject(request); });
      reply.GetBody().read(into.data(), static_cast<std::streamsize>(count));
      if (reply.GetContentLength() != static_cast<long long>(count) || !reply.GetBody()) {
        throw StorageError(StorageCode::io, "read", url_, "the server sent another range");
      }
      return count;
    } catch (const StorageError& error) {
      if (error.code() != StorageCode::already_exists) throw;
      throw StorageError(StorageCode::stale, "read", url_, "it was replaced while it was read");
    }
  }

 private:
  Client& client_;
  std::string url_;
  std::string version_;
  std::uint64_t size_ = 0;
};

/// Holds one part at a time. An object that fits in one is a single put.
class S3Writer final : public Writer {
 public:
  S3Writer(Client& client, std::string url, const S3Settings& settings)
      : client_(client), url_(std::move(url)), settings_(settings) {}

  ~S3Writer() override {
    if (upload_.empty()) return;
    // If this fails the parts stay, unseen, until a pass or a lifecycle rule drops them.
    client_.AbortMultipartUpload(of_upload<api::AbortMultipartUploadRequest>());
  }

  std::size_t write(std::string_view bytes) override {
    if (part_.size() == part_bytes()) send_part();
    bytes = bytes.substr(0, part_bytes() - part_.size());
    part_.append(bytes);
    return bytes.size();
  }

  void sync() override {}

  void close() override {
    if (upload_.empty()) {
      auto request = request_for<api::PutObjectRequest>(url_);
      checked("put", url_, client_.PutObject(with_body(request, part_)));
      return;
    }
    if (!part_.empty()) send_part();
    auto request = of_upload<api::CompleteMultipartUploadRequest>();
    request.SetMultipartUpload(parts_);
    checked("put", url_, client_.CompleteMultipartUpload(request));
    upload_.clear();
  }

 private:
  std::size_t part_bytes() const { return next_part_bytes(settings_, parts_.GetParts().size()); }

  template <typename Request>
  Request of_upload() const {
    auto request = request_for<Request>(url_);
    request.SetUploadId(upload_);
    return request;
  }

  void send_part() {
    if (upload_.empty()) {
      const auto start = request_for<api::CreateMultipartUploadRequest>(url_);
      upload_ =
          repeated("put", url_, [&] { return client_.CreateMultipartUpload(start); }).GetUploadId();
    }
    const int number = static_cast<int>(parts_.GetParts().size()) + 1;
    auto request = of_upload<api::UploadPartRequest>();
    request.SetPartNumber(number);
    const auto reply =
        repeated("put", url_, [&] { return client_.UploadPart(with_body(request, part_)); });
    parts_.AddParts(api::CompletedPart().WithPartNumber(number).WithETag(reply.GetETag()));
    part_.clear();
  }

  Client& client_;
  std::string url_;
  const S3Settings& settings_;
  std::string part_;
  std::string upload_;
  api::CompletedMultipartUpload parts_;
};

/// The buckets that have been seen to honour a conditional put. All handles of a factory share it.
class VerifiedBuckets {
 public:
  bool contains(const std::string& root) {
    const std::lock_guard lock(mutex_);
    return roots_.contains(root);
  }
  void add(const std::string& root) {
    const std::lock_guard lock(mutex_);
    roots_.insert(root);
  }

 private:
  std::mutex mutex_;
  std::set<std::string> roots_;
};

class S3Store final : public ObjectStore {
 public:
  S3Store(S3Settings settings, std::shared_ptr<VerifiedBuckets> verified)
      : settings_(std::move(settings)), verified_(std::move(verified)) {}

  std::optional<FileStatus> stat(const std::string& path) override {
    try {
      const api::HeadObjectResult object = head(client(), "stat", path);
      return FileStatus{EntryKind::file,
                        static_cast<std::uint64_t>(object.GetContentLength()),
                        object.GetLastModified().Millis() * 1'000'000,
                        {},
                        object.GetETag()};
    } catch (const StorageError& error) {
      if (error.code() != StorageCode::not_found) throw;
      return std::nullopt;
    }
  }

  std::vector<Entry> list(const std::string& directory) override {
    const std::string url = directory.ends_with('/') ? directory : directory + '/';
    const std::size_t skipped = parse_s3_url(url).key.size();
    std::vector<Entry> entries;
    const auto add = [&](std::string_view key, EntryKind kind) {
      if (key.ends_with('/')) key.remove_suffix(1);
      // Consoles mark a folder with an empty object of the folder's own name.
      if (key.size() > skipped) entries.push_back({std::string(key.substr(skipped)), kind});
    };
    for_each_page(url, /*children_only=*/true, [&](const api::ListObjectsV2Result& page) {
      for (const auto& object : page.GetContents()) add(object.GetKey(), EntryKind::file);
      for (const auto& common : page.GetCommonPrefixes()) {
        add(common.GetPrefix(), EntryKind::directory);
      }
    });
    return entries;
  }

  std::vector<ObjectInfo> list_keys(const std::string& prefix) override {
    const std::string root = root_of(prefix);
    // Listing a wider prefix would not do: beside a commit, a listing in no order can show the
    // manifest and miss its files, and a pass would take that for a leftover.
    if (is_directory_bucket(parse_s3_url(root).bucket) && !prefix.ends_with('/')) {
      throw UsageError(fmt::format(
          "{}: S3 Express buckets are not supported, since they list neither by prefix nor in "
          "order. Use a general purpose bucket.",
          root));
    }
    std::vector<ObjectInfo> objects;
    for_each_page(prefix, /*children_only=*/false, [&](const api::ListObjectsV2Result& page) {
      for (const auto& object : page.GetContents()) {
        objects.push_back({root + object.GetKey(), static_cast<std::uint64_t>(object.GetSize()),
                           object.GetETag()});
      }
    });
    // Servers that keep a tree list it folder by folder.
    std::ranges::sort(objects, {}, &ObjectInfo::key);
    return objects;
  }

  std::unique_ptr<Reader> open(const std::string& path) override {
    return std::make_unique<S3Reader>(client(), path);
  }

  std::unique_ptr<Writer> create(const std::string& path) override {
    return std::make_unique<S3Writer>(client(), path, settings_);
  }

  void put_if_absent(const std::string& key, std::string_view bytes) override {
    Client& connected = client();
    auto request = request_for<api::PutObjectRequest>(key);
    if (settings_.oss) {
      request.SetAdditionalCustomHeaderValue("x-oss-forbid-overwrite", "true");
    } else {
      request.SetIfNoneMatch("*");
    }
    checked("put", key, connected.PutObject(with_body(request, bytes)));
  }

  void verify_guarantees(const std::string& scratch) override {
    const std::string root = root_of(scratch);
    if (verified_->contains(root)) return;
    const std::string key = join_path(scratch, ".probe");
    const bool honoured = refuses_a_taken_key(key);
    try {
      remove_keys({&key, 1});
    } catch (const StorageError&) {
      // A role that may not delete can still save. The key goes when `scratch` does.
    }
    if (honoured) return verified_->add(root);
    throw UsageError(fmt::format(
        "{}: the server does not honour a conditional put ({}), so pruning could overwrite a "
        "committed checkpoint. Upgrade the server, or save to a file system.",
        root, settings_.oss ? "x-oss-forbid-overwrite" : "If-None-Match"));
  }

  std::vector<KeyFailure> remove_keys(std::span<const std::string> keys) override {
    if (keys.empty()) return {};
    if (keys.size() > kMaxKeysPerDelete) throw std::invalid_argument("too many keys for a delete");
    Client& connected = client();
    const std::string root = root_of(keys.front());
    api::Delete batch;
    batch.SetQuiet(true);
    for (const std::string& key : keys) {
      if (!key.starts_with(root)) throw std::invalid_argument("a delete spans two buckets");
      batch.AddObjects(api::ObjectIdentifier().WithKey(key.substr(root.size())));
    }
    api::DeleteObjectsRequest request;
    request.SetBucket(parse_s3_url(root).bucket);
    request.SetDelete(batch);
    // The SDK sends only a newer kind of checksum, and older servers insist on this one.
    request.SetAdditionalCustomHeaderValue("content-md5", content_md5(request.SerializePayload()));
    const auto reply = checked("delete", keys.front(), connected.DeleteObjects(request));
    std::vector<KeyFailure> failures;
    for (const api::Error& error : reply.GetErrors()) {
      const StorageCode code = s3_error_code(/*status=*/200, error.GetCode());
      if (code != StorageCode::not_found) failures.push_back({root + error.GetKey(), code});
    }
    return failures;
  }

  std::vector<Upload> list_uploads(const std::string& prefix) override {
    const std::string root = root_of(prefix);
    // It takes no such prefix, and list_keys says so.
    if (is_directory_bucket(parse_s3_url(root).bucket)) return {};
    Client& connected = client();
    api::ListMultipartUploadsRequest request;
    request.SetBucket(parse_s3_url(root).bucket);
    request.SetPrefix(prefix.substr(std::min(root.size(), prefix.size())));
    for (std::vector<Upload> uploads;;) {
      const auto page = repeated("list the uploads of", prefix,
                                 [&] { return connected.ListMultipartUploads(request); });
      for (const api::MultipartUpload& upload : page.GetUploads()) {
        uploads.push_back({root + upload.GetKey(), upload.GetUploadId()});
      }
      if (!page.GetIsTruncated()) return uploads;
      if (page.GetNextKeyMarker() == request.GetKeyMarker() &&
          page.GetNextUploadIdMarker() == request.GetUploadIdMarker()) {
        throw StorageError(StorageCode::io, "list the uploads of", prefix,
                           "the server's listing does not advance");
      }
      request.SetKeyMarker(page.GetNextKeyMarker());
      request.SetUploadIdMarker(page.GetNextUploadIdMarker());
    }
  }

  void abort_upload(const Upload& upload) override {
    auto request = request_for<api::AbortMultipartUploadRequest>(upload.key);
    request.SetUploadId(upload.id);
    auto outcome = client().AbortMultipartUpload(request);
    if (!outcome.IsSuccess() && outcome.GetError().GetExceptionName() == "NoSuchUpload") return;
    checked("abort the upload of", upload.key, std::move(outcome));
  }

 private:
  /// Made on first use, since finding credentials may need the network.
  Client& client() {
    if (!client_) client_ = connect(settings_);
    return *client_;
  }

  bool refuses_a_taken_key(const std::string& key) {
    // Two would do, but another job's pass may delete the key in between.
    constexpr int kPuts = 4;
    try {
      for (int put = 0; put < kPuts; ++put) put_if_absent(key, "probe\n");
    } catch (const StorageError& error) {
      if (error.code() == StorageCode::already_exists) return true;
      if (error.code() != StorageCode::unsupported) throw;
    }
    return false;
  }

  static std::string root_of(const std::string& url) {
    const std::string bucket = url.substr(0, url.find('/', kS3Scheme.size()));
    return fmt::format("{}{}/", kS3Scheme, parse_s3_url(bucket).bucket);
  }

  template <typename Visit>
  void for_each_page(const std::string& prefix, bool children_only, const Visit& visit) {
    Client& connected = client();
    const std::string root = root_of(prefix);
    api::ListObjectsV2Request request;
    request.SetBucket(parse_s3_url(root).bucket);
    request.SetPrefix(prefix.substr(std::min(root.size(), prefix.size())));
    if (children_only) request.SetDelimiter("/");
    for (;;) {
      const auto page = repeated("list", prefix, [&] { return connected.ListObjectsV2(request); });
      visit(page);
      if (!page.GetIsTruncated()) return;
      const auto& next = page.GetNextContinuationToken();
      if (next.empty() || next == request.GetContinuationToken()) {
        throw StorageError(StorageCode::io, "list", prefix,
                           "the server's listing does not advance");
      }
      request.SetContinuationToken(next);
    }
  }

  S3Settings settings_;
  std::shared_ptr<VerifiedBuckets> verified_;
  std::unique_ptr<Client> client_;
};

}  // namespace

StorageFactory s3_storage(const S3Settings& settings) {
  return [settings, verified = std::make_shared<VerifiedBuckets>()] {
    return std::make_unique<S3Store>(settings, verified);
  };
}

}  // namespace derail
