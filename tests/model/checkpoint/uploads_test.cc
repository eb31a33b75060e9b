// What passes do about the parts that a killed job leaves on an object store.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "model/checkpoint/format/names.h"
#include "model/env/files.h"
#include "props/zoo/checkpoint/wrappers.h"
#include "tests/model/checkpoint/cluster.h"

namespace derail::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr const char* kModelDir = "run";
const std::string kUploads = "uploads/";

/// Puts each file of a save in parts. An upload is a key below kUploads, so that the simulator's
/// faults and schedules apply to it.
class StoreWithUploads : public props::WrappedObjectStore {
 public:
  using WrappedObjectStore::WrappedObjectStore;

  std::unique_ptr<Writer> create(const std::string& key) override {
    if (key.find("/save-") == std::string::npos) return real_.create(key);
    write_file(real_, kUploads + key, "parts");
    return std::make_unique<PartWriter>(real_, key);
  }
  std::vector<Upload> list_uploads(const std::string& prefix) override {
    std::vector<Upload> uploads;
    for (const ObjectInfo& object : real_.list_keys(kUploads + prefix)) {
      uploads.push_back({object.key.substr(kUploads.size()), object.key});
    }
    return uploads;
  }
  void abort_upload(const Upload& upload) override { real_.remove_keys({&upload.id, 1}); }

 private:
  class PartWriter final : public props::WrappedWriter {
   public:
    PartWriter(ObjectStore& store, const std::string& key)
        : WrappedWriter(store.create(key)), store_(store), id_(kUploads + key) {}
    void close() override {
      if (!store_.stat(id_)) throw StorageError(StorageCode::io, "put", id_, "NoSuchUpload");
      real_->close();
      store_.remove_keys({&id_, 1});
    }

   private:
    ObjectStore& store_;
    std::string id_;
  };
};

template <typename Store = StoreWithUploads>
void start_job(sim::World& world, const std::string& name, const Steps& steps, std::int64_t keep) {
  world.start_process(name, 0, [=](const Env& plain) {
    const Env env{plain.peers, plain.tasks, plain.log,
                  [&] { return std::make_unique<Store>(plain.open_storage()); }};
    CheckpointManager manager(env, {.model_dir = kModelDir, .retention = {keep}});
    for (const Step step : steps) manager.save(step, files_of(env, step));
  });
}

std::vector<std::string> keys_under(sim::World& world, const std::string& prefix) {
  std::vector<std::string> keys;
  for (const ObjectInfo& object : world.disk().inspect()->object_store()->list_keys(prefix)) {
    keys.push_back(object.key);
  }
  return keys;
}

/// Whether the save that `key` is a file of has a manifest, a fence, or neither.
std::string fate_of(sim::World& world, const std::string& key) {
  const std::string folder = parent_path(key);
  const std::string directory = parent_path(folder);
  const SaveId save =
      parse_folder_name(base_name(folder), *step_of_name(base_name(directory))).value();
  const auto status = world.disk().inspect()->stat(join_path(directory, manifest_name(save)));
  if (!status) return "neither";
  return status->size_bytes == kFence.size() ? "fenced" : "committed";
}

TEST(Uploads, GoOnlyWithASaveThatCannotCommitAndNoneOfAKilledJobStays) {
  const std::vector<std::string> others{
      kUploads + "run/model.ckpt-1/theirs/data",
      kUploads + "run/model.ckpt-x/save-1-0123456789abcdef/data",
      kUploads + "run/model.safetensors",
      kUploads + "run2/model.ckpt-1/save-1-0123456789abcdef/data"};
  constexpr std::array kEffects{sim::Effect::error, sim::Effect::delay, sim::Effect::kill};
  int aborted = 0;
  for (int seed = 1; seed <= 600; ++seed) {
    SCOPED_TRACE(seed);
    sim::World world(
        seed, sim::Profile::object,
        {{.effect = sim::Effect::kill, .task = "first", .call = "storage", .nth = 1 + seed % 59},
         {.effect = kEffects[seed % 3],
          .task = "second",
          .call = "storage",
          .nth = 1 + seed % 47}});
    for (const std::string& key : others) world.disk().plant_file(key, "parts");
    // The files of each save that has lost an upload to a pass.
    std::set<std::string> struck;
    std::set<std::string> retired;
    world.disk().on_change([&](const sim::Change& change) {
      const std::string path(change.path);
      if (change.kind != sim::ChangeKind::remove || !change.caller.task.starts_with("pruner"))
        return;
      if (!path.starts_with(kUploads)) {
        retired.insert(parent_path(path));
        return;
      }
      const std::string key = path.substr(kUploads.size());
      EXPECT_TRUE(fate_of(world, key) == "fenced" || retired.contains(parent_path(key))) << key;
      struck.insert(key);
    });
    start_job(world, "first", {10, 20, 30}, 1);
    start_job(world, "second", {10, 25, 35}, seed % 2);
    ASSERT_FALSE(world.run().deadlock);
    world.faults().stop();
    start_job(world, "third", {40, 50}, 1);
    ASSERT_EQ(world.run().problems(), "");
    for (const std::string& key : struck) EXPECT_NE(fate_of(world, key), "committed") << key;
    ASSERT_EQ(keys_under(world, kUploads), others);
    aborted += static_cast<int>(struck.size());
    world.disk().on_change({});
  }
  EXPECT_GT(aborted, 100);
}

class StoreThatHidesUploads final : public StoreWithUploads {
 public:
  using StoreWithUploads::StoreWithUploads;
  std::vector<Upload> list_uploads(const std::string& prefix) override {
    throw StorageError(StorageCode::denied, "list the uploads of", prefix);
  }
};

TEST(Uploads, ARoleThatMayNotListThemStillPrunesAndIsWarnedOnce) {
  sim::World world(/*seed=*/1, sim::Profile::object);
  start_job<StoreThatHidesUploads>(world, "job", {10, 20, 30}, 1);
  ASSERT_EQ(world.run().problems(), "");
  EXPECT_THAT(keys_under(world, "run/model.ckpt-20"), IsEmpty());
  ASSERT_EQ(world.log_lines().size(), 1);
  EXPECT_THAT(world.log_lines()[0].message, HasSubstr("lifecycle rule"));
}

}  // namespace
}  // namespace derail::testing
