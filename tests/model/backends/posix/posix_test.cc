// The manager on the real POSIX back end, when the kernel does not answer as a local disk does.

#include "model/backends/posix.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <map>

#include "model/backends/storage_for.h"
#include "model/checkpoint/manager.h"
#include "model/env/files.h"
#include "tests/model/backends/posix/system_calls.h"
#include "tests/support/scratch.h"

namespace derail::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

constexpr std::string_view kBytes = "the weights of a very small model";

class Posix : public ::testing::Test {
 protected:
  CheckpointInfo save(const std::string& model_dir, Step step = 1) {
    CheckpointManager manager(standalone_env(model_dir), {.model_dir = model_dir});
    return manager.save(step, [&](CheckpointWriter& writer) {
      began_to_write = true;
      writer.write_file("data", kBytes);
    });
  }

  static std::string restore(const std::string& model_dir) {
    std::string bytes;
    CheckpointManager(standalone_env(model_dir), {.model_dir = model_dir})
        .restore([&](CheckpointReader& reader) { bytes = reader.read_file("data", 100); });
    return bytes;
  }

  void fail(std::string call, int error, std::string only_path = "") {
    calls.error = [=](std::string_view made, const std::string& path) {
      return made == call && (only_path.empty() || path == only_path) ? error : 0;
    };
  }

  Scratch scratch;
  const std::string root = fs::canonical(scratch / "");
  const std::string run = root + "/run";
  AlteredSystemCalls calls;
  bool began_to_write = false;
};

TEST_F(Posix, ShortWritesAndReadsLoseNothing) {
  calls.most_bytes = 7;
  EXPECT_EQ(open_posix_storage()->create(root + "/file")->write(kBytes), 7);
  save(run);
  EXPECT_EQ(restore(run), kBytes);
}

TEST_F(Posix, AWriteThatTakesNothingIsAnErrorAndNoEndlessLoop) {
  calls.most_bytes = 0;
  EXPECT_THAT([&] { open_posix_storage()->create(root + "/file")->write(kBytes); },
              ThrowsMessage<StorageError>(HasSubstr("took no bytes")));
}

TEST_F(Posix, ASignalMayInterruptEveryCall) {
  std::map<std::string_view, int> counts;
  calls.error = [&](std::string_view call, const std::string& /*path*/) {
    return counts[call]++ % 3 < 2 ? EINTR : 0;
  };
  save(run);
  EXPECT_EQ(restore(run), kBytes);
  EXPECT_THAT(counts,
              ElementsAre(Key("fsync"), Key("open"), Key("pread"), Key("rename"), Key("write")));
}

TEST_F(Posix, SavesBelowAnAncestorWithNoFsync) {
  // The kernel's own case: /proc gives EINVAL.
  save("/proc/self/root" + run);
  EXPECT_EQ(restore(run), kBytes);

  fail("fsync", EINVAL, root);
  save(root + "/new/run");
  EXPECT_EQ(restore(root + "/new/run"), kBytes);
}

TEST_F(Posix, AnyOtherFailureToSyncAnAncestorFailsTheSave) {
  fail("fsync", EINVAL, root + "/ours");
  EXPECT_THAT([&] { save(root + "/ours/run"); }, ThrowsMessage<Error>(HasSubstr("has no fsync")));
  fail("fsync", EIO, root);
  EXPECT_THAT([&] { save(run); }, ThrowsMessage<Error>(HasSubstr("Input/output error")));
  EXPECT_FALSE(began_to_write);
}

TEST_F(Posix, AMountWithNoRenameIsRefusedBeforeAnythingIsWritten) {
  const CheckpointInfo earlier = save(run);
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(earlier.path)) {
    names.push_back(entry.path().filename());
  }
  EXPECT_THAT(names, ::testing::UnorderedElementsAre(::testing::StartsWith("manifest-"),
                                                     StartsWith("save-")));

  began_to_write = false;
  for (const int error : {ENOSYS, EPERM, ENOTSUP}) {
    fail("rename", error);
    EXPECT_THAT([&] { save(run, 2); },
                ThrowsMessage<UsageError>(AllOf(HasSubstr(run + ": this file system cannot rename"),
                                                HasSubstr("s3://"))));
  }
  EXPECT_FALSE(began_to_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(run), {}), 2) << "a checkpoint and the generation";
}

}  // namespace
}  // namespace derail::testing
