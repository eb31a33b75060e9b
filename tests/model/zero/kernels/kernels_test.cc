#define AT_PER_OPERATOR_HEADERS

#include "model/zero/kernels/kernels.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <limits>

#include "model/zero/kernels/grid.h"
#include "tests/support/tensor/gpu.h"
#include "tests/support/tensor/same_bits.h"

namespace derail::kernels {
namespace {

using derail::testing::same_bits;

constexpr at::ScalarType kDtypes[] = {at::kFloat, at::kBFloat16, at::kHalf};
constexpr float kInfinity = std::numeric_limits<float>::infinity();

at::Tensor noise(std::int64_t size, std::uint64_t seed, at::ScalarType dtype = at::kFloat) {
  return at::randn({size}, at::detail::createCPUGenerator(seed)).to(dtype);
}

/// Magnitudes from 2^-spread to 2^spread.
at::Tensor wide_noise(std::int64_t size, std::uint64_t seed, int spread) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  return noise(size, seed) * at::randint(-spread, spread + 1, {size}, generator, at::kFloat).exp2();
}

Statistics statistics_of(const at::Tensor& values) {
  const at::Tensor tally = make_tally(values.device());
  measure(values, tally);
  return read_tallies(tally);
}

/// NaNs have many bit patterns, and no kernel promises one.
at::Tensor without_nans(const at::Tensor& values) { return values.masked_fill(values.isnan(), 7); }

std::vector<UpdateRule> rules() {
  return {{.lr = 0.1},
          {.gradient_scale = 0.3, .lr = 0.1, .weight_decay = 0.01, .momentum = 0.9},
          {.method = Method::adam, .gradient_scale = 0.3, .lr = 0.01, .weight_decay = 0.1},
          {.method = Method::adamw, .lr = 0.01, .weight_decay = 0.1, .beta1 = 0.8, .eps = 1e-3}};
}

/// Rows: master weights and the two moments.
struct Shard {
  Shard(std::int64_t size, at::ScalarType dtype, c10::Device device = c10::kCPU)
      : rows(at::cat({noise(size, 1), at::zeros({2 * size})}).view({3, size}).to(device)),
        working(at::zeros({size}, at::TensorOptions(device).dtype(dtype))) {}

  void apply(const at::Tensor& gradient, const UpdateRule& rule, std::int64_t first,
             std::int64_t count) const {
    const std::int64_t size = working.numel();
    update({.master = {rows, first, count},
            .gradient = {gradient, first, count},
            .first_moment = {rows, size + first, count},
            .second_moment = {rows, 2 * size + first, count},
            .working = {working, first, count}},
           rule);
  }

  /// Three updates, each cut into calls of at most `piece` elements.
  const Shard& train(UpdateRule rule, std::int64_t piece) const {
    const std::int64_t size = working.numel();
    for (rule.step = 1; rule.step <= 3; ++rule.step) {
      const at::Tensor gradient = noise(size, 10 + rule.step).to(working.options());
      for (std::int64_t first = 0; first < size; first += piece) {
        apply(gradient, rule, first, std::min(piece, size - first));
      }
    }
    return *this;
  }

  at::Tensor rows;
  at::Tensor working;
};

/// The textbook rule, in doubles.
at::Tensor expected_weights(UpdateRule rule, std::int64_t size) {
  at::Tensor weights = noise(size, 1, at::kDouble);
  at::Tensor first = at::zeros({size}, at::kDouble);
  at::Tensor second = first;
  for (int step = 1; step <= 3; ++step) {
    at::Tensor gradient = noise(size, 10 + step, at::kDouble) * rule.gradient_scale;
    if (rule.method == Method::adamw) {
      weights = weights * (1 - rule.lr * rule.weight_decay);
    } else {
      gradient = gradient + weights * rule.weight_decay;
    }
    if (rule.method == Method::sgd) {
      first = step == 1 ? gradient : first * rule.momentum + gradient;
      weights = weights - first * rule.lr;
      continue;
    }
    first = first * rule.beta1 + gradient * (1 - rule.beta1);
    second = second * rule.beta2 + gradient.square() * (1 - rule.beta2);
    const at::Tensor spread = (second / (1 - std::pow(rule.beta2, step))).sqrt() + rule.eps;
    weights = weights - first / (1 - std::pow(rule.beta1, step)) / spread * rule.lr;
  }
  return weights;
}

/// Runs once for each instruction set that this CPU has.
class Kernels : public ::testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

std::vector<std::int64_t> instruction_sets() {
  std::vector<std::int64_t> found;
  for (const std::int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2, HWY_NEON_WITHOUT_AES}) {
    if ((hwy::SupportedTargets() & target) != 0) found.push_back(target);
  }
  return found;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Kernels, ::testing::ValuesIn(instruction_sets()),
                         [](const auto& test) { return hwy::TargetName(test.param); });

TEST_P(Kernels, SumInRankOrderAndRoundOnce) {
  for (const std::int64_t size : {0, 1, 15, 16, 37, 4099}) {
    for (const auto in : kDtypes) {
      for (const auto out : kDtypes) {
        const at::Tensor a = noise(size, 1, in), b = noise(size, 2, in), c = noise(size, 3, in);
        const at::Tensor total = ((a.to(at::kFloat) + b) + c) * 0.3F;
        const Slice pieces[] = {a, b, c};
        // One element longer at each end, which must stay as it is.
        const at::Tensor held = noise(size + 2, 4, out);
        at::Tensor expected = held.clone();
        expected.narrow(0, 1, size).copy_(held.narrow(0, 1, size) + total);
        const at::Tensor tally = make_tally(c10::kCPU);
        sum({held, 1, size}, pieces, {.accumulate = true, .scale = 0.3F, .tally = &tally});
        EXPECT_TRUE(same_bits(held, expected)) << size << " " << in << " to " << out;
        EXPECT_EQ(read_tallies(tally).squared_norm,
                  statistics_of(held.narrow(0, 1, size)).squared_norm);
        sum(b, pieces, {.scale = 0.3F});
        EXPECT_TRUE(same_bits(b, total.to(in)));
      }
    }
  }
}

TEST_P(Kernels, ASumOfAnyBf16HasTheSameBitsWhereverItIsCut) {
  const at::Tensor all = at::arange(-32768, 32768, at::kInt).to(at::kShort).view(at::kBFloat16);
  const at::Tensor small = all.masked_fill(all.abs().lt(1e30).logical_not(), 0);
  for (const at::Tensor& values : {all, small}) {
    for (const std::int64_t shift : {1, 300, 32768}) {
      const at::Tensor other = values.roll(shift);
      const auto cut_into = [&](std::int64_t piece) {
        const at::Tensor out = at::zeros({65536}, at::kBFloat16);
        const at::Tensor tally = make_tally(c10::kCPU);
        for (std::int64_t first = 0; first < 65536; first += piece) {
          const Slice pieces[] = {{values, first, piece}, {other, first, piece}};
          sum({out, first, piece}, pieces, {.tally = &tally});
        }
        return std::pair(out, read_tallies(tally));
      };
      // Four elements are too few for any loop but the plainest.
      const auto [whole, seen] = cut_into(65536);
      const auto [cut, seen_cut] = cut_into(4);
      EXPECT_TRUE(same_bits(whole, cut)) << shift;
      EXPECT_EQ(std::pair(seen.finite, seen.squared_norm),
                std::pair(seen_cut.finite, seen_cut.squared_norm));
    }
  }
}

TEST_P(Kernels, ALongSumOfBf16RoundsAndMeasuresAsAShortOne) {
  for (const std::int64_t size : {31, 32, 128, 161, 4096, 4096 + 96, 30'001}) {
    // Later blocks have larger values, and so are measured twice.
    const at::Tensor growth = (at::arange(size, at::kFloat) / 1000).exp2();
    const at::Tensor a = (wide_noise(size, 1, 9) * growth).to(at::kBFloat16);
    const at::Tensor b = (wide_noise(size, 2, 9) * growth).to(at::kBFloat16);
    const at::Tensor expected = ((a.to(at::kFloat) + b) * 0.5F).to(at::kBFloat16);
    const at::Tensor tally = make_tally(c10::kCPU);
    sum(a, std::array<Slice, 2>{a, b}, {.scale = 0.5, .tally = &tally});
    EXPECT_TRUE(same_bits(a, expected)) << size;
    EXPECT_EQ(read_tallies(tally).squared_norm, statistics_of(expected).squared_norm) << size;
  }
}

TEST_P(Kernels, ConvertEveryShortFloatAndRoundAsLibTorchDoes) {
  for (const auto dtype : {at::kBFloat16, at::kHalf}) {
    const at::Tensor shorts = at::arange(-32768, 32768, at::kInt).to(at::kShort).view(dtype);
    const at::Tensor floats = at::zeros({65536});
    sum(floats, std::array<Slice, 1>{shorts});
    EXPECT_TRUE(same_bits(without_nans(floats), without_nans(shorts.to(at::kFloat))));

    const at::Tensor ties = floats / 2 + floats.roll(1) / 2;
    const at::Tensor wide = at::cat({floats, ties, wide_noise(50000, 1, 30)});
    const at::Tensor rounded = at::zeros({wide.numel()}, dtype);
    sum(rounded, std::array<Slice, 1>{wide});
    EXPECT_TRUE(same_bits(without_nans(rounded), without_nans(wide.to(dtype)))) << dtype;
  }
}

TEST_P(Kernels, NoticeOneInfOrNanAnywhere) {
  for (const auto dtype : kDtypes) {
    for (const float bad : {kInfinity, -kInfinity, std::nanf("")}) {
      for (const std::int64_t position : {0, 17, 4096, 5002}) {
        const at::Tensor values = noise(5003, 1, dtype);
        ASSERT_TRUE(statistics_of(values).finite);
        values[position] = bad;
        EXPECT_FALSE(statistics_of(values).finite) << dtype << " " << bad << " at " << position;
      }
    }
  }
}

TEST_P(Kernels, NoticeASumThatOverflowsOnlyWhenStored) {
  const at::Tensor large = at::full({3}, 40000, at::kHalf);
  const at::Tensor tally = make_tally(c10::kCPU);
  sum(large, std::array<Slice, 2>{large, large}, {.tally = &tally});
  EXPECT_FALSE(read_tallies(tally).finite);
}

TEST_P(Kernels, MeasureNormsOfAnyMagnitude) {
  for (const double magnitude : {1e-38, 1e-20, 1e-3, 1.0, 4095.0, 1e20, 5e37}) {
    const at::Tensor values = noise(20000, 1) * magnitude;
    const auto exact = values.to(at::kDouble).square().sum().item<double>();
    EXPECT_NEAR(statistics_of(values).squared_norm / exact, 1, 1e-7) << magnitude;
  }
  // The largest digit that there is, in every lane of many blocks.
  EXPECT_EQ(statistics_of(at::full({20000}, std::nextafter(4096.0F, 0.0F))).squared_norm,
            20000.0 * (kDigitBase - 2));
  EXPECT_EQ(statistics_of(at::zeros({9})).squared_norm, 0);
}

TEST_P(Kernels, NormHasTheSameBitsUnderAnyOrderAndSplit) {
  for (int seed = 0; seed < 24; ++seed) {
    const at::Tensor values = wide_noise(9001, seed, 5 * seed);
    PartialTally scalar;
    for (const float value : std::span(values.const_data_ptr<float>(), 9001)) scalar.add({value});
    std::array<std::int64_t, kTallySize> expected{};
    scalar.flush([&](int entry, std::uint64_t amount) { expected[entry] += amount; });

    const at::Tensor shuffled =
        values.take(at::randperm(9001, at::detail::createCPUGenerator(seed), at::kLong));
    const at::Tensor tallies = at::zeros({3, kTallySize}, at::kLong);
    int turn = 0;
    for (const at::Tensor& part : shuffled.split(7 + 13 * seed * seed)) {
      measure(part, tallies[turn++ % 3]);
    }
    EXPECT_EQ(read_tallies(tallies).squared_norm, read_tallies(expected).squared_norm) << seed;
  }
}

TEST_P(Kernels, UpdateByTheTextbookRules) {
  for (const UpdateRule& rule : rules()) {
    const at::Tensor weights = Shard(101, at::kFloat).train(rule, 101).rows[0];
    EXPECT_TRUE(weights.to(at::kDouble).allclose(expected_weights(rule, 101), 1e-6, 1e-6));
  }
}

TEST_P(Kernels, UpdateAsTheScalarDefinitionDoesWhereverTheEdgesAre) {
  constexpr std::int64_t kSize = 203;
  for (const auto dtype : kDtypes) {
    for (UpdateRule rule : rules()) {
      const Shard expected(kSize, dtype);
      float* const rows = expected.rows.data_ptr<float>();
      for (rule.step = 1; rule.step <= 3; ++rule.step) {
        const Coefficients coefficients = coefficients_of(rule);
        const at::Tensor gradient = noise(kSize, 10 + rule.step, dtype).to(at::kFloat);
        for (std::int64_t i = 0; i < kSize; ++i) {
          rows[i] = update_element(coefficients, rows[i], gradient.const_data_ptr<float>()[i],
                                   rule.momentum != 0, rows[kSize + i], rows[2 * kSize + i]);
        }
      }
      for (const std::int64_t piece : {1, 7, 203}) {
        const Shard shard = Shard(kSize, dtype).train(rule, piece);
        EXPECT_TRUE(same_bits(shard.rows, expected.rows));
        EXPECT_TRUE(same_bits(shard.working, expected.rows[0].to(dtype)));
      }
    }
  }
}

/// Everything that both passes give for inputs large enough to be split among threads.
std::vector<at::Tensor> large_results(c10::Device device, at::ScalarType dtype, int piece_count) {
  constexpr std::int64_t kSize = 3 * 65536 + 11;
  const at::Tensor source = wide_noise(kSize + piece_count, 1, 8).to(dtype).to(device);
  std::vector<Slice> pieces;
  for (int i = 0; i < piece_count; ++i) pieces.emplace_back(source, i, kSize);
  const at::Tensor total = noise(kSize, 2, dtype).to(device);
  const at::Tensor tally = make_tally(device);
  sum(total, pieces, {.accumulate = true, .scale = 0.3F, .tally = &tally});
  std::vector results{total.cpu(), at::full({1}, read_tallies(tally).squared_norm, at::kDouble)};
  for (const UpdateRule& rule : rules()) {
    const Shard shard = Shard(kSize, dtype, device).train(rule, kSize);
    results.insert(results.end(), {shard.rows.cpu(), shard.working.cpu()});
  }
  return results;
}

void expect_same(const std::vector<at::Tensor>& actual, const std::vector<at::Tensor>& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(same_bits(actual.at(i), expected[i])) << "result " << i;
  }
}

TEST(KernelThreads, ChangeNoBit) {
  at::set_num_threads(3);
  const std::vector<at::Tensor> threaded = large_results(c10::kCPU, at::kBFloat16, 2);
  at::set_num_threads(1);
  expect_same(threaded, large_results(c10::kCPU, at::kBFloat16, 2));
}

TEST(KernelOperands, AreChecked) {
  const at::Tensor four = noise(4, 1), five = noise(5, 1), doubles = noise(4, 1, at::kDouble);
  const at::Tensor strided = noise(8, 1).slice(0, 0, 8, 2), elsewhere = four.to(c10::kMeta);
  for (const Slice piece : {Slice(five), Slice(five, 2, 4), Slice(doubles), Slice(strided),
                            Slice(elsewhere), Slice()}) {
    EXPECT_THROW(sum(four, std::array{piece}), std::logic_error);
  }
  const at::Tensor halves = noise(4, 1, at::kHalf);
  EXPECT_THROW(sum(four, std::array<Slice, 2>{four, halves}), std::logic_error);
  EXPECT_THROW(measure(four, five), std::logic_error);
  EXPECT_THROW(update({.master = four, .gradient = four}, {.method = Method::adam}),
               std::logic_error);
}

using HostTypes = ElementTypes<c10::BFloat16, c10::Half>;

/// The elements of `tensor` from `first` on.
Array array_in(const at::Tensor& tensor, std::int64_t first) {
  const auto index = std::ranges::find(kDtypes, tensor.scalar_type()) - std::begin(kDtypes);
  return {static_cast<char*>(tensor.data_ptr()) + first * tensor.element_size(),
          static_cast<Dtype>(index)};
}

/// Plays the threads of the CUDA kernel, one after another.
Statistics sum_as_grid(const SumPass& pass, std::int64_t threads) {
  PartialTally seen;
  HostTypes::of(pass, [&]<class Out, class Piece>(Out, Piece) {
    for (std::int64_t index = 0; index < threads; ++index) {
      seen.merge(sum_as_thread<Out, Piece>(pass, pass.pieces, {index, threads}));
    }
  });
  std::array<std::int64_t, kTallySize> tally{};
  seen.flush([&](int entry, std::uint64_t amount) { tally[entry] += amount; });
  return read_tallies(tally);
}

struct PackRecorder {
  template <int Size>
  void run(std::int64_t first) {
    for (int i = 0; i < Size; ++i) ++visits.at(first + i);
    if (Size > 1) packs.push_back(first);
  }
  std::vector<int> visits;
  std::vector<std::int64_t> packs;
};

TEST(CpuGrid, TakesEachElementOnceAndAllButTheEndsInAlignedPacks) {
  alignas(kWidestBytes) const std::array<std::uint16_t, 80> array{};
  for (std::int64_t start = 0; start <= 8; ++start) {
    for (std::int64_t size = 0; size <= 70; ++size) {
      for (const std::int64_t threads : {1, 3, 256}) {
        PackRecorder recorder{.visits = std::vector(size, 0)};
        for (std::int64_t index = 0; index < threads; ++index) {
          for_each_pack<8>(&array[start], size, {index, threads}, recorder);
        }
        ASSERT_EQ(recorder.visits, std::vector(size, 1)) << start << " " << threads;
        for (const std::int64_t first : recorder.packs) ASSERT_EQ((start + first) % 8, 0);
        ASSERT_LT(size - 8 * std::ssize(recorder.packs), 15);
      }
    }
  }
}

TEST(CpuGrid, SumsAsTheCpuDoesWhereverEachArrayStarts) {
  constexpr std::int64_t kSize = 101;
  for (const auto in : kDtypes) {
    for (const auto out : kDtypes) {
      // 9 starts, 5 counts of pieces, and with or without what `out` holds.
      for (int turn = 0; turn < 90; ++turn) {
        const int start = turn % 9, count = turn % 5;
        const int spread = in == at::kHalf || out == at::kHalf ? 10 : 50;
        const at::Tensor source = wide_noise(kSize + 16, turn, spread).to(in);
        const at::Tensor actual = noise(kSize + 16, 1, out), expected = actual.clone();
        std::vector<Array> pieces(count);
        for (int i = 0; i < count; ++i) pieces[i] = array_in(source, 3 * i);
        std::array<std::int64_t, kTallySize> tally{};
        SumPass pass{
            kSize,       array_in(expected, start), pieces.data(), count, turn % 2 == 0, 0.3F,
            tally.data()};
        run_on_cpu(pass, 1);
        pass.out = array_in(actual, start);
        ASSERT_EQ(sum_as_grid(pass, 5).squared_norm, read_tallies(tally).squared_norm) << turn;
        ASSERT_TRUE(same_bits(actual, expected)) << in << " to " << out << ", turn " << turn;
      }
    }
  }
}

TEST(CpuGrid, NoticesOneInfAnywhere) {
  std::int64_t unused = 0;
  for (std::int64_t position = 1; position <= 30; ++position) {
    const at::Tensor values = noise(31, 1, at::kBFloat16);
    values[position] = kInfinity;
    EXPECT_FALSE(sum_as_grid({.size = 30, .out = array_in(values, 1), .tally = &unused}, 3).finite);
  }
}

TEST(CpuGrid, UpdatesAsTheCpuDoesWhereverEachArrayStarts) {
  for (const auto in : kDtypes) {
    for (const auto out : kDtypes) {
      for (UpdateRule rule : rules()) {
        // An odd length, so that the rows start at different places in a pack.
        const Shard expected(67, out), actual(67, out);
        for (rule.step = 1; rule.step <= 5; ++rule.step) {
          const at::Tensor gradient = noise(67, rule.step, in);
          const auto pass_on = [&](const Shard& shard) {
            float* const rows = shard.rows.data_ptr<float>() + rule.step;
            const bool adam = rule.method != Method::sgd;
            return UpdatePass{.size = 60,
                              .master = rows,
                              .gradient = array_in(gradient, 2),
                              .first_moment = adam || rule.momentum != 0 ? rows + 67 : nullptr,
                              .second_moment = adam ? rows + 134 : nullptr,
                              .working = rule.step == 3 ? Array() : array_in(shard.working, 1),
                              .coefficients = coefficients_of(rule)};
          };
          run_on_cpu(pass_on(expected), 1);
          const UpdatePass pass = pass_on(actual);
          HostTypes::of(pass, [&]<class Gradient, class Working>(Gradient, Working) {
            for (const int index : {0, 1, 2}) update_as_thread<Gradient, Working>(pass, {index, 3});
          });
          ASSERT_TRUE(same_bits(actual.rows, expected.rows)) << in << " " << rule.step;
          ASSERT_TRUE(same_bits(actual.working, expected.working)) << out << " " << rule.step;
        }
      }
    }
  }
}

using CudaKernels = derail::testing::GpuTest;

TEST_F(CudaKernels, GiveTheBitsOfTheCpu) {
  for (const auto dtype : kDtypes) {
    for (const int pieces : {1, 3, 40}) {
      expect_same(large_results(gpu, dtype, pieces), large_results(c10::kCPU, dtype, pieces));
    }
  }
}

TEST_F(CudaKernels, SumAnyTwoDtypesWhereverTheyStart) {
  for (const auto in : kDtypes) {
    for (const auto out : kDtypes) {
      for (std::int64_t start = 0; start < 8; ++start) {
        const auto sum_on = [&](c10::Device device) {
          const at::Tensor source = noise(1020, 1, in).to(device);
          const at::Tensor total = noise(1020, 2, out).to(device);
          const Slice pieces[] = {{source, 0, 1003}, {source, start, 1003}};
          sum({total, start, 1003}, pieces, {.accumulate = true});
          return total.cpu();
        };
        EXPECT_TRUE(same_bits(sum_on(gpu), sum_on(c10::kCPU))) << in << " to " << out;
      }
    }
  }
}

TEST_F(CudaKernels, MeasureAsTheCpuDoes) {
  const at::Tensor values = wide_noise(3'000'001, 1, 100);
  EXPECT_EQ(statistics_of(values.to(gpu)).squared_norm, statistics_of(values).squared_norm);
  values[2'999'999] = kInfinity;
  EXPECT_FALSE(statistics_of(values.to(gpu)).finite);
}

}  // namespace
}  // namespace derail::kernels
