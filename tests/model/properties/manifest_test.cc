#include "model/checkpoint/format/manifest.h"

#include <limits>
#include <map>

#include "model/checkpoint/format/names.h"
#include "tests/model/properties/property.h"

namespace derail::testing {
namespace {

Manifest any_manifest() {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  const auto from = [](std::int64_t least, std::int64_t most) {
    return rc::gen::oneOf(rc::gen::just(least), rc::gen::just(most), between(least, most - 1));
  };
  const auto any_hash = rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>());
  Manifest manifest;
  CheckpointInfo& info = manifest.info;
  info.step = *from(0, kLargest - 1).as("step");
  info.highest_step = *from(info.step, kLargest).as("highest step");
  info.sequence = *from(1, kMaxSequence).as("sequence");
  info.writer = *any_hash.as("writer");
  info.world_size = static_cast<int>(*from(1, std::numeric_limits<int>::max()).as("world size"));
  info.eval_mark = {static_cast<std::uint64_t>(*from(0, kLargest).as("mark")), *any_hash,
                    yes_or_no("voids results")};
  const std::int64_t block_bytes = *from(1, kMaxBlockBytes).as("block bytes");
  manifest.block_bytes = block_bytes;

  const auto any_file = [&] {
    const auto letter = rc::gen::elementOf(std::string("aZ0._-"));
    std::string name = "f" + *rc::gen::container<std::string>(letter);
    return std::pair(name, *rc::gen::oneOf(rc::gen::just(block_bytes), from(0, 3 * block_bytes)));
  };
  const auto files = list_of("files", 6, any_file);
  for (const auto& [name, size] : std::map(files.begin(), files.end())) {
    FileRecord& file =
        manifest.files.emplace_back(FileRecord{name, static_cast<std::uint64_t>(size)});
    for (std::int64_t at = 0; at < size; at += block_bytes) file.checksums.push_back(*any_hash);
    file.may_land_late = yes_or_no("may land late");
    info.size_bytes += size;
  }
  return manifest;
}

auto head_fields(const CheckpointInfo& info) {
  return std::tuple(info.step, info.highest_step, info.sequence, info.writer, info.world_size,
                    info.size_bytes, info.eval_mark.length_bytes, info.eval_mark.tail_checksum,
                    info.eval_mark.voids_results);
}

void assert_same(const Manifest& read, const Manifest& written) {
  RC_ASSERT(head_fields(read.info) == head_fields(written.info));
  RC_ASSERT(read.block_bytes == written.block_bytes);
  RC_ASSERT(read.files.size() == written.files.size());
  for (std::size_t i = 0; i < read.files.size(); ++i) {
    const auto fields = [](const FileRecord& file) {
      return std::tuple(file.name, file.size_bytes, file.checksums, file.may_land_late);
    };
    RC_ASSERT(fields(read.files[i]) == fields(written.files[i]));
  }
}

TEST(ManifestProperty, ReadsBackWholeAndByItsHeadAndInAnotherWritersSpacing) {
  expect_property(300, [] {
    const Manifest manifest = any_manifest();
    const std::string text = encode_manifest(manifest);
    assert_same(decode_manifest(text, "manifest"), manifest);
    const auto head = decode_head(text.substr(0, kManifestHeadBytes));
    RC_ASSERT(head.has_value());
    RC_ASSERT(head_fields(*head) == head_fields(manifest.info));
    // The quick scanner gives way to the JSON reader for this one.
    const std::string members = text.substr(1, text.rfind("\"checksum\"") - 1);
    assert_same(decode_manifest(seal("{ " + members), "manifest"), manifest);
  });
}

TEST(ManifestProperty, AnyOtherBytesAreDamage) {
  expect_property(500, [] {
    const std::string text = encode_manifest(any_manifest());
    const std::int64_t at = *between(0, std::ssize(text) - 1).as("place");
    const std::int64_t removed = *rc::gen::element<std::int64_t>(0, 1, 16, 1 << 20).as("removed");
    const std::string added = *rc::gen::element("", "0", "2", " ", "f", "\n", "}").as("added");
    const std::string changed = std::string(text).replace(at, removed, added);
    RC_PRE(changed != text);
    RC_ASSERT_THROWS_AS(decode_manifest(changed, "manifest"), CheckpointDamaged);
  });
}

}  // namespace
}  // namespace derail::testing
