#include "model/checkpoint/foreign/nans.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <random>

#include "model/checkpoint/manager.h"
#include "tests/model/checkpoint/foreign/fixture_copy.h"

namespace derail {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

template <typename Element>
std::string bytes_of(const std::vector<Element>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(Element)};
}

std::string finding(const std::string& dtype, const std::string& bytes,
                    const std::string& name = "x", const std::string& path = "file") {
  const StoredTensor tensor{.name = name, .dtype = dtype, .size_bytes = bytes.size()};
  NanSearch search(tensor, path);
  search.add(bytes);
  return problem_of([&] { search.finish(); });
}

TEST(Nans, EveryHalfIsJudgedByItsExponentAndFractionInEveryPlace) {
  for (const auto& [dtype, fraction] : {std::pair("F16", 0x3ffU), {"BF16", 0x7fU}}) {
    for (unsigned bits = 0; bits <= 0xffff; ++bits) {
      std::vector<std::uint16_t> elements(5, 0xfbff);
      elements[bits % 5] = bits;
      const bool is_special = ((bits | fraction) & 0x7fff) == 0x7fff;
      ASSERT_EQ(!finding(dtype, bytes_of(elements)).empty(), is_special && (bits & fraction) != 0)
          << bits;
      ASSERT_EQ(!finding(dtype, bytes_of(elements), "fc.weight").empty(), is_special) << bits;
    }
  }
}

TEST(Nans, AreCountedAsTheProcessorCountsThem) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::vector<double> doubles{INFINITY, -INFINITY};
  std::vector<float> floats{INFINITY, -INFINITY};
  while (floats.size() < 20'001) {
    doubles.push_back(std::bit_cast<double>(random()));
    floats.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(random())));
  }
  const auto count = [](const auto& all) {
    return fmt::format("in {} of",
                       std::ranges::count_if(all, [](auto x) { return std::isnan(x); }));
  };
  EXPECT_THAT(finding("F64", bytes_of(doubles)), HasSubstr(count(doubles)));
  EXPECT_THAT(finding("F32", bytes_of(floats)), HasSubstr(count(floats)));
  EXPECT_THAT(finding("F8_E4M3", "\x7e\xff\xfe", "weight"), HasSubstr("in 1 of 3"));
  EXPECT_EQ(finding("I32", bytes_of(floats)), "");
}

TEST(Nans, AFewMayBeThePaddingOfAZeroPartition) {
  std::vector<float> partition(200);
  partition[199] = partition[99] = NAN;
  const std::string path = "zero_pp_rank_1_mp_rank_00_optim_states.pt";
  EXPECT_EQ(finding("F32", bytes_of(partition), "0", path), "");
  partition[0] = NAN;
  EXPECT_THAT(finding("F32", bytes_of(partition), "0", path), HasSubstr("3 of 200"));
}

std::string safetensors_of(const std::string& name, float value) {
  SafetensorsHeader header{{{name, "F32", {2}}}};
  return lay_out_safetensors(header) + bytes_of<float>({1, value});
}

TEST(Nans, ACheckpointWithThemTakesNoPlaceAndStays) {
  const Copy copy("huggingface");
  copy.write("checkpoint-10/model.safetensors", safetensors_of("fc.weight", NAN));
  EXPECT_THAT(copy.prune({1}, Trust::structure, PruneMode::dry_run).removed,
              ElementsAre("checkpoint-1", "checkpoint-2"));
  const Plan plan = copy.prune({1});
  EXPECT_THAT(plan.removed, ElementsAre("checkpoint-1"));
  EXPECT_THAT(plan.inventory.items.back().problem, AllOf(HasSubstr("fc.weight"), HasSubstr("NaN")));
  // It is as it was saved.
  EXPECT_EQ(copy.resumable().problem, "");
}

TEST(Nans, InOneOfOursTheyCountInTheWeightsButNotInAnOpenWindow) {
  const Copy copy("torchtitan/step-1");
  CheckpointManager manager(standalone_env(copy / ""), {.model_dir = copy / ""});
  const auto save = [&](Step step, const std::string& bytes) {
    manager.save(step, [&](CheckpointWriter& writer) {
      writer.write_file("rank-00000.safetensors", bytes);
    });
  };
  save(21, "the manager takes any bytes");
  save(22, safetensors_of("weights/fc@0", NAN));
  save(23, safetensors_of("weights/fc@0", INFINITY));
  EXPECT_THAT(copy.prune({1}).removed, IsEmpty());
  save(24, safetensors_of("gradient/fc@0", NAN));
  EXPECT_THAT(copy.prune({1}).removed, ::testing::Contains("model.ckpt-21"));
}

}  // namespace
}  // namespace derail
