// Keeps the simulator honest: its object store and a real one must answer alike.

#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <rapidcheck/state.h>

#include <filesystem>

#include "model/backends/s3/store.h"
#include "model/backends/storage_for.h"
#include "model/checkpoint/foreign/prune.h"
#include "model/checkpoint/foreign/verify.h"
#include "model/checkpoint/manager.h"
#include "model/env/files.h"
#include "sim/storage/disk.h"
#include "sim/world.h"
#include "tests/model/backends/s3/server.h"
#include "tests/support/paths.h"

namespace derail {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// The keys tried so far, so that later calls come back to them.
using Tried = std::set<std::string>;

struct Side {
  ObjectStore& store;
  std::string root;
};

struct Sides {
  Side simulated;
  Side real;
};

constexpr std::array kCalls{"put",  "abandon", "put_if_absent", "read",
                            "stat", "list",    "list_keys",     "remove_keys"};

// No folder has the name of a file, since SeaweedFS keeps a tree and cannot hold both.
std::string any_folder() {
  return *rc::gen::element<std::string>("", "d/", "d/e/", "d-1/", "r[1] +é/");
}

class Call : public rc::state::Command<Tried, Sides> {
 public:
  explicit Call(const Tried& tried)
      : name_(*rc::gen::elementOf(kCalls)),
        folder_(any_folder()),
        bytes_(*rc::gen::arbitrary<std::string>()),
        offset_(*rc::gen::resize(100, rc::gen::inRange(0, 40))) {
    for (std::string& key : keys_) {
      key = !tried.empty() && *rc::gen::arbitrary<bool>()
                ? *rc::gen::elementOf(tried)
                : any_folder() + *rc::gen::element<std::string>("a", "b.json", "%41&<");
    }
  }

  void apply(Tried& tried) const override { tried.insert(keys_[0]); }
  void run(const Tried& /*tried*/, Sides& sides) const override {
    RC_ASSERT(outcome(sides.simulated) == outcome(sides.real));
  }
  void show(std::ostream& out) const override {
    out << fmt::format("{} {} in \"{}\", {} bytes, at {}", name_, keys_, folder_, bytes_.size(),
                       offset_);
  }

 private:
  std::string outcome(const Side& side) const {
    try {
      return make(side.store, side.root, side.root + keys_[0]);
    } catch (const StorageError& error) {
      return fmt::format("error {}", static_cast<int>(error.code()));
    }
  }

  std::string make(ObjectStore& store, const std::string& root, const std::string& key) const {
    std::vector<std::string> seen;
    if (name_ == "put") {
      write_file(store, key, bytes_);
    } else if (name_ == "abandon") {
      write_all(*store.create(key), bytes_);
    } else if (name_ == "put_if_absent") {
      store.put_if_absent(key, bytes_);
    } else if (name_ == "read") {
      std::string bytes(20, '\0');
      bytes.resize(read_fully(*store.open(key), offset_, bytes));
      seen.push_back(bytes);
    } else if (name_ == "stat") {
      if (const auto status = store.stat(key)) seen.push_back(std::to_string(status->size_bytes));
    } else if (name_ == "list") {
      for (const Entry& entry : store.list(root + folder_)) {
        const bool is_folder = entry.kind == EntryKind::directory;
        // SeaweedFS lists an emptied folder until it cleans up, which S3 does not.
        if (is_folder && store.list_keys(root + folder_ + entry.name + '/').empty()) continue;
        seen.push_back(entry.name + (is_folder ? "/" : ""));
      }
      std::ranges::sort(seen);
    } else if (name_ == "list_keys") {
      for (const ObjectInfo& object : store.list_keys(root + keys_[0].substr(0, offset_ % 2))) {
        seen.push_back(fmt::format("{} {}", object.key.substr(root.size()), object.size_bytes));
      }
    } else {
      const std::vector<std::string> batch{key, root + keys_[1]};
      for (const KeyFailure& failure : store.remove_keys(batch)) seen.push_back(failure.key);
    }
    return fmt::format("{}", seen);
  }

  std::string_view name_;
  std::string folder_;
  std::string bytes_;
  int offset_;
  std::array<std::string, 2> keys_;
};

void expect_agreement_with_the_simulator(ObjectStore& real) {
  int runs = 0;
  const auto property = [&] {
    sim::World world(/*seed=*/++runs, sim::Profile::object);
    const auto simulated = world.disk().connect(0);
    Sides sides{{*simulated->object_store(), "run/"}, {real, fmt::format("s3://bucket/{}/", runs)}};
    rc::state::check(Tried{}, sides, rc::state::gen::execOneOfWithArgs<Call>());
  };
  const auto result = rc::detail::checkTestable(
      property, rc::detail::TestMetadata{}, rc::detail::TestParams{.seed = 1, .maxSuccess = 30});
  std::ostringstream story;
  rc::detail::printResultMessage(result, story);
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>()) << story.str();
  EXPECT_GE(runs, 30);
}

void expect_paged_listings_and_full_batches(ObjectStore& store) {
  std::vector<std::string> keys;
  for (std::size_t i = 0; i <= ObjectStore::kMaxKeysPerDelete; ++i) {
    store.put_if_absent(keys.emplace_back(fmt::format("s3://bucket/many/{:04}", i)), "");
  }
  EXPECT_EQ(store.list("s3://bucket/many").size(), keys.size());
  EXPECT_EQ(store.list_keys("s3://bucket/many/").size(), keys.size());
  EXPECT_TRUE(store.remove_keys(std::span(keys).first(keys.size() - 1)).empty());
  EXPECT_THAT(store.list_keys("s3://bucket/many/"),
              ElementsAre(::testing::Field(&ObjectInfo::key, keys.back())));
}

void expect_multipart_uploads_to_be_atomic() {
  S3Settings settings = s3_settings_from_environment();
  settings.part_bytes = 5 << 20;
  const auto store = s3_storage(settings)();
  std::string bytes;
  while (bytes.size() < 2 * settings.part_bytes + 1) bytes += std::to_string(bytes.size());

  write_all(*store->create("s3://bucket/large/abandoned"), bytes);
  const auto writer = store->create("s3://bucket/large/whole");
  write_all(*writer, bytes);
  EXPECT_TRUE(store->list("s3://bucket/large").empty());
  writer->close();
  EXPECT_TRUE(read_file(*store, "s3://bucket/large/whole", bytes.size()) == bytes);
  EXPECT_EQ(store->list("s3://bucket/large").size(), 1);
}

void expect_a_reader_never_to_mix_versions(ObjectStore& store) {
  write_file(store, "s3://bucket/replaced", "old");
  const auto reader = store.open("s3://bucket/replaced");
  write_file(store, "s3://bucket/replaced", "new");
  std::array<char, 3> into{};
  EXPECT_THAT([&] { reader->read_at(0, into); },
              ThrowsMessage<StorageError>(HasSubstr("replaced while")));
}

void expect_etags_to_show_new_bytes(ObjectStore& store) {
  write_file(store, "s3://bucket/tagged/file", "old");
  const std::array before{list_folder(store, "s3://bucket/tagged"),
                          list_single_file(store, "s3://bucket/tagged/file")};
  for (const Folder& folder : before) EXPECT_TRUE(is_unchanged(store, folder));
  write_file(store, "s3://bucket/tagged/file", "new");
  for (const Folder& folder : before) EXPECT_FALSE(is_unchanged(store, folder));
}

void expect_a_pass_to_abort_the_uploads_of_a_killed_job(ObjectStore& store) {
  const std::string url = "s3://bucket/killed";
  S3Settings settings = s3_settings_from_environment();
  settings.part_bytes = 5 << 20;
  const auto killed = s3_storage(settings)();
  const std::string ours = url + "/model.ckpt-5/save-1-0123456789abcdef/data";
  const std::string theirs = url + "/model.ckpt-5/theirs";
  const std::array writers{killed->create(ours), killed->create(theirs)};
  for (const auto& writer : writers) write_all(*writer, std::string(settings.part_bytes + 1, 'x'));
  const std::vector<Upload> before = store.list_uploads(url + "/");
  EXPECT_EQ(before.size(), 2);

  CheckpointManager manager(standalone_env(url), {.model_dir = url});
  for (const Step step : {10, 20}) manager.save(step, {});
  EXPECT_EQ(manager.close().value().error, "");
  EXPECT_THAT(store.list_uploads(url + "/"), ElementsAre(::testing::Field(&Upload::key, theirs)));
  for (const Upload& upload : before) EXPECT_NO_THROW(store.abort_upload(upload));
}

/// -1 stands for one that is not whole.
std::vector<Step> whole_steps(const std::string& url) {
  std::vector<Step> steps;
  for (const Verified& verified : verify_directory(standalone_env(url), url).checkpoints) {
    steps.push_back(verified.soundness == Soundness::whole ? verified.item.info.step : -1);
  }
  return steps;
}

void expect_a_manager_to_save_prune_and_restore(ObjectStore& store) {
  const std::string url = "s3://bucket/jobs/run[1]";
  const Env env = standalone_env(url);
  CheckpointManager manager(env, {.model_dir = url, .retention = {2, ExporterType::best}});
  for (const auto& [step, auc] : {std::pair(0, 0.5), {10, 0.99}, {20, 0.6}, {30, 0.7}, {20, 0.1}}) {
    manager.save(step,
                 [&](CheckpointWriter& writer) { writer.write_file("data", fmt::to_string(auc)); });
    manager.append_eval_result(step, {{"auc", auc}});
  }
  manager.restore([](CheckpointReader& reader) { EXPECT_EQ(reader.read_file("data", 9), "0.1"); });
  EXPECT_EQ(manager.close().value().error, "");
  EXPECT_THAT(whole_steps(url), ElementsAre(10, 20, 30));
  EXPECT_THAT(prune_any_layout(env, url, {1}, Trust::contents, PruneMode::remove).removed,
              ElementsAre("model.ckpt-10", "model.ckpt-30"));
  // The generation, the eval file, and one manifest with its two files.
  EXPECT_EQ(store.list_keys(url).size(), 5);
}

void expect_other_layouts_to_be_verified_and_pruned(ObjectStore& store) {
  namespace fs = std::filesystem;
  for (const std::string tool :
       {"tzrec", "torchtitan", "huggingface", "deepspeed", "deepspeed-tags", "orbax", "accelerate",
        "lightning", "megatron", "verl"}) {
    const std::string fixture = testing::source_path("fixtures/checkpoints/" + tool);
    const std::string url = "s3://bucket/" + tool;
    for (const auto& entry : fs::recursive_directory_iterator(fixture)) {
      if (entry.is_directory()) continue;
      write_file(store, join_path(url, entry.path().lexically_relative(fixture).string()),
                 testing::file_bytes(entry.path()));
    }
    EXPECT_EQ(prune_any_layout(standalone_env(url), url, {2}, Trust::contents, PruneMode::remove)
                  .removed.size(),
              1);
    EXPECT_THAT(whole_steps(url), ElementsAre(2, 10)) << tool;
  }
}

// One test, because the server is slow to start.
TEST(S3, BehavesAsTheSimulatorDoes) {
  const testing::S3Server server;
  const auto storage = storage_for("s3://bucket")();
  ObjectStore& store = *storage->object_store();
  expect_agreement_with_the_simulator(store);
  expect_paged_listings_and_full_batches(store);
  expect_multipart_uploads_to_be_atomic();
  expect_a_reader_never_to_mix_versions(store);
  expect_etags_to_show_new_bytes(store);
  expect_a_pass_to_abort_the_uploads_of_a_killed_job(store);
  expect_a_manager_to_save_prune_and_restore(store);
  expect_other_layouts_to_be_verified_and_pruned(store);
}

}  // namespace
}  // namespace derail
