// The same calls on simulated and on real POSIX storage must give the same results.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>
#include <rapidcheck/state.h>
#include <unistd.h>

#include <set>
#include <sstream>

#include "model/backends/posix.h"
#include "model/env/files.h"
#include "sim/storage/disk.h"
#include "sim/world.h"
#include "tests/support/scratch.h"

namespace derail::sim {
namespace {

/// One file system, with a file that may be open for writing and one for reading.
struct Side {
  std::unique_ptr<Storage> storage;
  std::string root;
  std::unique_ptr<Writer> writer;
  std::unique_ptr<Reader> reader;

  FileSystem& files() const { return *storage->file_system(); }
};

struct Sides {
  Side simulated;
  Side real;
  /// An NFS client gives an open file that is removed another name, as no local kernel does.
  bool keeps_files_open = true;
};

using Call = std::string (*)(Side&, const std::string& path, const std::string& other);

std::string read_all(Reader& reader) {
  std::string bytes(1000, '\0');
  bytes.resize(read_fully(reader, 0, bytes));
  return fmt::format("{} of {} when opened", bytes, reader.size());
}

std::string list_tree(Side& side, const std::string& path, const std::string& /*other*/ = {}) {
  std::set<std::string> entries;
  for (const Entry& entry : side.storage->list(path)) {
    const std::string child = join_path(path, entry.name);
    entries.insert(entry.name + (entry.kind == EntryKind::directory ? list_tree(side, child)
                                 : entry.kind == EntryKind::file
                                     ? read_all(*side.storage->open(child))
                                     : "@"));
  }
  return fmt::format("[{}]", fmt::join(entries, ", "));
}

using Path = const std::string&;

const std::vector<std::string> kNames = {"a", "c", "b"};

const std::vector<std::pair<std::string, Call>> kCalls = {
    {"list", list_tree},
    {"stat",
     [](Side& side, Path path, Path) -> std::string {
       const auto status = side.storage->stat(path);
       if (!status) return "absent";
       return fmt::format("{} {}", static_cast<int>(status->kind),
                          status->kind == EntryKind::directory ? 0 : status->size_bytes);
     }},
    {"open", [](Side& side, Path path,
                Path) { return read_all(*(side.reader = side.storage->open(path))); }},
    {"read", [](Side& side, Path, Path) { return side.reader ? read_all(*side.reader) : ""; }},
    {"create",
     [](Side& side, Path path, Path) {
       return std::to_string((side.writer = side.storage->create(path))->write("new"));
     }},
    {"append",
     [](Side& side, Path path, Path) {
       return std::to_string((side.writer = side.files().append(path))->write("more"));
     }},
    {"write", [](Side& side, Path,
                 Path) { return std::to_string(side.writer ? side.writer->write("!") : 0); }},
    {"overwrite", [](Side& side, Path path,
                     Path) { return write_file(*side.storage, path, "x"), std::string(); }},
    {"mkdir",
     [](Side& side, Path path, Path) { return side.files().make_directory(path), std::string(); }},
    {"rename", [](Side& side, Path path,
                  Path other) { return side.files().rename(path, other), std::string(); }},
    {"unlink",
     [](Side& side, Path path, Path) { return side.files().remove_file(path), std::string(); }},
    {"rmdir", [](Side& side, Path path,
                 Path) { return side.files().remove_directory(path), std::string(); }},
    {"stat_each",
     [](Side& side, Path path, Path) {
       std::string kinds;
       for (const auto& status : side.files().stat_each(path, kNames)) {
         kinds += status ? std::to_string(static_cast<int>(status->kind)) : "-";
       }
       return kinds;
     }},
    {"remove_files", [](Side& side, Path path,
                        Path) { return side.files().remove_files(path, kNames), std::string(); }},
    {"fsync", [](Side& side, Path path, Path) { return side.files().sync(path), std::string(); }},
};

// "l" starts as a symlink to "a", and "m" as one to "b/a".
const std::vector<std::string> kPaths = {"a",   "a", "b", "b",   "c",     "a/a",   "a/b",
                                         "b/a", "l", "m", "l/a", "a/a/a", "a/../b"};

struct NoModel {};

struct Step : rc::state::Command<NoModel, Sides> {
  template <typename List>
  static std::size_t index_into(const List& list) {
    return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(0, list.size()));
  }

  std::size_t call = index_into(kCalls);
  std::string path = kPaths[index_into(kPaths)];
  std::string other = kPaths[index_into(kPaths)];

  std::string result_on(Side& side, bool keeps_files_open) const {
    std::string result;
    try {
      result = kCalls[call].second(side, join_path(side.root, path), join_path(side.root, other));
    } catch (const StorageError& error) {
      result = fmt::format("error {}", static_cast<int>(error.code()));
    }
    if (!keeps_files_open) {
      side.writer.reset();
      side.reader.reset();
    }
    return result + ", leaving " + list_tree(side, side.root);
  }

  void run(const NoModel& /*model*/, Sides& sides) const override {
    const std::string simulated = result_on(sides.simulated, sides.keeps_files_open);
    const std::string real = result_on(sides.real, sides.keeps_files_open);
    RC_ASSERT(simulated == real);
  }

  void show(std::ostream& out) const override {
    out << kCalls[call].first << ' ' << path << ' ' << other;
  }
};

void expect_agreement(Profile profile) {
  const auto property = [profile] {
    const testing::Scratch scratch;
    World world(*rc::gen::arbitrary<std::uint8_t>(), profile);
    for (const auto& [name, target] : {std::pair{"l", "a"}, std::pair{"m", "b/a"}}) {
      RC_ASSERT(::symlink(target, (scratch / name).c_str()) == 0);
      world.disk().plant_symlink(join_path("/root", name), target);
    }
    Sides sides{{world.disk().connect(0), "/root"},
                {open_posix_storage(), scratch.path()},
                profile == Profile::posix};
    rc::state::check(NoModel(), sides, rc::state::gen::execOneOfWithArgs<Step>());
  };
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = 100;
  parameters.maxSize = 80;
  rc::detail::TestListenerAdapter silent;
  const auto result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters, silent);
  std::ostringstream report;
  rc::detail::printResultMessage(result, report);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << report.str();
}

TEST(Agreement, SimulatedPosixStorageAgreesWithTheKernel) { expect_agreement(Profile::posix); }

TEST(Agreement, SoDoesASingleNfsClient) { expect_agreement(Profile::nfs); }

}  // namespace
}  // namespace derail::sim
