// Which certificate authorities the plugin trusts.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "model/backends/s3/plugin.h"
#include "model/env/files.h"
#include "tests/model/backends/s3/server.h"
#include "tests/support/paths.h"

namespace derail::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Property;
using ::testing::Throws;
using ::testing::ThrowsMessage;

TEST(S3Trust, TheVariableComesFirstAndThenTheBundleBesideThePlugin) {
  const Certificate ours;
  const Certificate other;
  const S3Server server(&ours);

  const Scratch installed;
  std::filesystem::copy(build_path("libderail-s3.so"), installed.path());
  void* const plugin = ::dlopen((installed / "libderail-s3.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(plugin, nullptr) << ::dlerror();
  const auto entry =
      reinterpret_cast<decltype(&derail_s3_storage)>(::dlsym(plugin, "derail_s3_storage"));
  const auto put = [&] {
    StorageFactory open;
    entry(s3_settings_from_environment(), open);
    write_file(*open(), "s3://bucket/key", "bytes");
  };
  const auto is_distrusted =
      Throws<StorageError>(AllOf(Property(&StorageError::transient, false),
                                 Property(&StorageError::what, HasSubstr("set AWS_CA_BUNDLE"))));

  EXPECT_NO_THROW(put());
  ::unsetenv("AWS_CA_BUNDLE");
  EXPECT_THAT(put, is_distrusted);
  installed.write("cacert.pem", file_bytes(ours.file));
  EXPECT_NO_THROW(put());
  for (const std::string& file : {other.file, installed.write("text", "no certificate")}) {
    ::setenv("AWS_CA_BUNDLE", file.c_str(), 1);
    EXPECT_THAT(put, is_distrusted) << file;
  }
  ::setenv("AWS_CA_BUNDLE", (installed / "absent").c_str(), 1);
  EXPECT_THAT(put, ThrowsMessage<UsageError>(HasSubstr("absent: No such file")));
}

}  // namespace
}  // namespace derail::testing
