// What a real server seldom says, from a stand-in on loopback.

#include <gmock/gmock.h>
#include <sys/socket.h>

#include <mutex>
#include <thread>

#include "model/backends/s3/settings.h"
#include "model/backends/s3/store.h"
#include "model/backends/storage_for.h"
#include "model/checkpoint/manager.h"
#include "model/checkpoint/store/store.h"
#include "model/env/files.h"
#include "tests/model/backends/s3/server.h"

namespace derail {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

std::string reply(int status, const std::string& body, std::size_t missing_bytes = 0) {
  return fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}", status,
                     body.size() + missing_bytes, body);
}

std::string error_reply(int status, std::string_view name) {
  return reply(status, fmt::format("<Error><Code>{}</Code><Message>no</Message></Error>", name));
}

/// Answers each request with the next reply, and the rest with the last.
class StandIn {
 public:
  explicit StandIn(std::vector<std::string> replies) : replies_(std::move(replies)) {
    ::listen(port_.socket.get(), 8);
    testing::use_s3_endpoint(port_.url());
    thread_ = std::jthread([this] { serve(); });
  }
  ~StandIn() { ::shutdown(port_.socket.get(), SHUT_RDWR); }

  std::vector<std::string> requests() {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  void serve() {
    for (std::size_t count = 0;; ++count) {
      const Descriptor client(::accept(port_.socket.get(), nullptr, nullptr));
      if (client.get() < 0) return;
      std::string head;
      char byte = 0;
      while (!head.ends_with("\r\n\r\n") && ::read(client.get(), &byte, 1) == 1) head += byte;
      {
        const std::lock_guard lock(mutex_);
        requests_.push_back(head);
      }
      const std::string& answer = replies_[std::min(count, replies_.size() - 1)];
      ::send(client.get(), answer.data(), answer.size(), MSG_NOSIGNAL);
      ::shutdown(client.get(), SHUT_WR);
      while (::read(client.get(), &byte, 1) == 1) continue;
    }
  }

  testing::LoopbackPort port_;
  std::vector<std::string> replies_;
  std::mutex mutex_;
  std::vector<std::string> requests_;
  std::jthread thread_;
};

auto fails_with(StorageCode code) {
  return ::testing::Throws<StorageError>(::testing::Property(&StorageError::code, code));
}

std::unique_ptr<Storage> open_bucket() { return storage_for("s3://bucket")(); }

TEST(S3Replies, ABatchDeleteReportsEachKeyThatFailed) {
  StandIn server({reply(200,
                        "<DeleteResult>"
                        "<Error><Key>a</Key><Code>AccessDenied</Code></Error>"
                        "<Error><Key>b</Key><Code>NoSuchKey</Code></Error>"
                        "<Error><Key>c</Key><Code>SlowDown</Code></Error></DeleteResult>")});
  const std::vector<std::string> keys{"s3://bucket/a", "s3://bucket/b", "s3://bucket/c"};
  const auto failures = open_bucket()->object_store()->remove_keys(keys);
  ASSERT_EQ(failures.size(), 2);
  EXPECT_EQ(failures[0].key, keys[0]);
  EXPECT_EQ(failures[0].code, StorageCode::denied);
  EXPECT_EQ(failures[1].key, keys[2]);
  EXPECT_EQ(failures[1].code, StorageCode::busy);
  EXPECT_THAT(server.requests(), ::testing::ElementsAre(HasSubstr("content-md5: ")));
}

TEST(S3Replies, APutIsNeverRepeatedBehindTheCallersBack) {
  StandIn server({error_reply(503, "SlowDown"), error_reply(500, "InternalError"), ""});
  const auto storage = open_bucket();
  const auto put = [&] { storage->object_store()->put_if_absent("s3://bucket/a", "x"); };
  EXPECT_THAT(put, fails_with(StorageCode::busy));
  EXPECT_THAT(put, fails_with(StorageCode::timed_out));
  EXPECT_THAT(put, fails_with(StorageCode::timed_out));
  EXPECT_EQ(server.requests().size(), 3);
  EXPECT_EQ(s3_error_code(400, "BadDigest"), StorageCode::busy);
}

TEST(S3Replies, EveryPutAndPartCarriesItsChecksum) {
  StandIn server({reply(200, "<Result><UploadId>u</UploadId></Result>")});
  S3Settings settings = s3_settings_from_environment();
  settings.part_bytes = 3;
  const auto storage = s3_storage(settings)();
  storage->object_store()->put_if_absent("s3://bucket/a", "abc");
  for (const char* bytes : {"", "abc", "abca"}) write_file(*storage, "s3://bucket/a", bytes);
  std::vector<std::string> puts = server.requests();
  std::erase_if(puts, [](const std::string& request) { return !request.starts_with("PUT"); });
  // From the test suite of RFC 1321.
  const auto abc = HasSubstr("content-md5: kAFQmDzST7DWlj99KOF/cg==");
  EXPECT_THAT(puts,
              ::testing::ElementsAre(abc, HasSubstr("content-md5: 1B2M2Y8AsgTpgAmY7PhCfg=="), abc,
                                     abc, HasSubstr("content-md5: DMF1ucDxtqgxw5niaXcmYQ==")));
}

TEST(S3Replies, UploadsAreListedPageByPage) {
  const auto page = [](std::string_view key, bool is_truncated) {
    return reply(
        200, fmt::format("<Result><IsTruncated>{1}</IsTruncated><NextKeyMarker>{0}</NextKeyMarker>"
                         "<Upload><Key>{0}</Key><UploadId>u</UploadId></Upload></Result>",
                         key, is_truncated));
  };
  StandIn server({page("a", true), page("b", false), page("c", true)});
  const auto list = [] { return open_bucket()->object_store()->list_uploads("s3://bucket/"); };
  EXPECT_EQ(list().at(1).key, "s3://bucket/b");
  EXPECT_THAT(server.requests().at(1), HasSubstr("key-marker=a"));
  EXPECT_THAT(list, ThrowsMessage<StorageError>(HasSubstr("does not advance")));
}

TEST(S3Replies, AReadThatBreaksOffIsRepeated) {
  StandIn server({reply(200, "", 5), reply(206, "he", 3), reply(206, "hello")});
  EXPECT_EQ(read_file(*open_bucket(), "s3://bucket/a", 100), "hello");
}

TEST(S3Replies, AListingIsTriedOnlyAFewTimes) {
  StandIn server({error_reply(503, "SlowDown")});
  EXPECT_THAT([] { open_bucket()->list("s3://bucket/run"); }, fails_with(StorageCode::busy));
  EXPECT_EQ(server.requests().size(), 3);
}

TEST(S3Replies, AListingThatNeverEndsIsAnError) {
  StandIn server({reply(200,
                        "<ListBucketResult><IsTruncated>true</IsTruncated>"
                        "<NextContinuationToken>t</NextContinuationToken></ListBucketResult>")});
  EXPECT_THAT([] { open_bucket()->list("s3://bucket/run"); },
              ThrowsMessage<StorageError>(HasSubstr("does not advance")));
}

TEST(S3Replies, AMissingBucketIsNotAnEmptyDirectory) {
  StandIn server({error_reply(404, "NoSuchBucket")});
  EXPECT_THAT([] { open_bucket()->list("s3://bucket/run"); }, fails_with(StorageCode::io));
}

TEST(S3Replies, ASilentOrAbsentServerTimesOut) {
  const testing::LoopbackPort port;
  testing::use_s3_endpoint(port.url());
  ::setenv("DERAIL_S3_TIMEOUT", "1s", 1);
  const auto put = [] { write_file(*open_bucket(), "s3://bucket/a", "x"); };
  EXPECT_THAT(put, fails_with(StorageCode::timed_out));
  ::listen(port.socket.get(), 1);
  EXPECT_THAT(put, fails_with(StorageCode::timed_out));
}

void save_to(const std::string& url) {
  CheckpointManager(standalone_env(url), {.model_dir = url}).save(1, [](CheckpointWriter& writer) {
    writer.write_file("data", "x");
  });
}

TEST(S3Guarantees, AServerThatIgnoresOrRejectsConditionalPutsIsRefusedBeforeASaveWrites) {
  const std::string empty = reply(200, "<ListBucketResult></ListBucketResult>");
  for (const std::string& to_a_put : {empty, error_reply(501, "NotImplemented")}) {
    const std::string no_generation = reply(404, "");
    StandIn server({no_generation, empty, no_generation, empty, to_a_put, empty});
    EXPECT_THAT([] { save_to("s3://bucket/run"); },
                ThrowsMessage<UsageError>(HasSubstr("conditional put (If-None-Match)")));
    EXPECT_THAT(server.requests(), Not(Contains(HasSubstr("/data "))));
  }
}

TEST(S3Guarantees, APassPutsNoFenceOnSuchAServer) {
  // Every reply is a success, and lists nothing.
  StandIn server({reply(200, "<ListBucketResult></ListBucketResult>")});
  RetryingStorage handle(standalone_env("s3://bucket/run"));
  const Removal removal{.leftovers = {{LeftoverKind::saving, {1, 1, 0xaa}}}};
  std::vector<Step> retired;
  EXPECT_THAT([&] { open_store(handle, "s3://bucket/run")->retire({}, removal, retired); },
              ThrowsMessage<UsageError>(HasSubstr("If-None-Match")));
  EXPECT_THAT(server.requests(),
              Not(Contains(StartsWith("PUT /bucket/run/model.ckpt-1/manifest"))));
}

TEST(S3Guarantees, AGoodServerIsProbedOnce) {
  StandIn server({reply(200, ""), error_reply(412, "PreconditionFailed"),
                  reply(200, "<DeleteResult></DeleteResult>")});
  const StorageFactory open = storage_for("s3://bucket");
  open()->verify_guarantees("s3://bucket/a");
  open()->verify_guarantees("s3://bucket/b");
  EXPECT_THAT(server.requests(),
              ::testing::ElementsAre(HasSubstr("if-none-match: *"), HasSubstr("if-none-match: *"),
                                     HasSubstr("?delete")));
}

TEST(S3Guarantees, AnExpressBucketIsRefusedByName) {
  StandIn server({reply(200, "")});
  EXPECT_THAT([] { save_to("s3://models--usw2-az1--x-s3/run"); },
              ThrowsMessage<UsageError>(HasSubstr("S3 Express")));
  EXPECT_THAT(server.requests(), Not(Contains(::testing::ContainsRegex("^(PUT|POST|DELETE) "))));
}

TEST(S3Settings, PartsGrowExceptOnR2) {
  testing::use_s3_endpoint("http://127.0.0.1:1");
  const S3Settings usual = s3_settings_from_environment();
  EXPECT_EQ(next_part_bytes(usual, 9999), 8 * next_part_bytes(usual, 0));
  testing::use_s3_endpoint("http://account.r2.cloudflarestorage.com.localhost:1");
  const S3Settings r2 = s3_settings_from_environment();
  EXPECT_EQ(next_part_bytes(r2, 9999), next_part_bytes(r2, 0));
}

TEST(S3Settings, MalformedLocationsAreRefused) {
  for (const char* url : {"s3://", "s3:///a", "s3://b//a", "s3://b/a/../c", "s3://b/.",
                          "s3://127.0.0.1:9000/b", "gs://b/a"}) {
    EXPECT_THAT([&] { storage_for(url); }, ThrowsMessage<UsageError>(StartsWith(url)));
  }
  EXPECT_NE(storage_for("runs/a://b")()->file_system(), nullptr);
}

TEST(S3Settings, ComeFromTheEnvironment) {
  testing::use_s3_endpoint("http://127.0.0.1:1");
  EXPECT_FALSE(s3_settings_from_environment().virtual_hosts);
  ::setenv("DERAIL_S3_ADDRESSING", "virtual", 1);
  ::setenv("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2", 1);
  EXPECT_TRUE(s3_settings_from_environment().virtual_hosts);
  EXPECT_EQ(s3_settings_from_environment().endpoint, "http://127.0.0.1:2");
  ::setenv("AWS_ENDPOINT_URL_S3", "127.0.0.1:2", 1);
  EXPECT_THAT(s3_settings_from_environment,
              ThrowsMessage<UsageError>(StartsWith("AWS_ENDPOINT_URL_S3")));
}

}  // namespace
}  // namespace derail
