#include "tests/props/tools/run/made_up_job.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <random>

namespace derail::props::job {
namespace {

float to_bfloat16(double value) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(static_cast<float>(value)) + 0x8000U) &
                              0xFFFF0000U);
}

class Maker {
 public:
  explicit Maker(const MadeUpJob& job) : job_(job), random_(job.seed), logs_(job.ranks) {
    for (int update = 1; update <= job.updates; ++update) {
      for (int rank = 0; rank < job.ranks; ++rank) {
        logs_[rank].steps.push_back(
            {.update = update, .batches = fmt::format("{} {}", update, rank)});
        logs_[rank].gradients.applications.push_back({.update = update});
        for (int i = 0; i < job.gas; ++i) logs_[rank].gradients.backwards.push_back({update});
      }
    }
    for (const char* name : {"a", "b"}) add_parameter(name);
  }
  RankLogs logs() && { return std::move(logs_); }

 private:
  Sketch noise() {
    Sketch sketch{.size = static_cast<std::int64_t>(job_.size),
                  .is_whole = true,
                  .is_half_precision = job_.says_half};
    for (std::size_t i = 0; i < job_.size; ++i) {
      sketch.values[i] = std::normal_distribution<float>()(random_);
      sketch.known.set(i);
    }
    return sketch;
  }

  void add(Sketch& sum, const Sketch& term, double weight, bool rounds) const {
    for (std::size_t i = 0; i < job_.size; ++i) {
      const double exact = sum.values[i] + weight * term.values[i];
      sum.values[i] = rounds ? to_bfloat16(exact) : static_cast<float>(exact);
    }
  }

  Sketch shard_of(Sketch whole, int rank) const {
    for (std::size_t i = 0; i < job_.size && job_.sharded; ++i) {
      if (static_cast<int>(i * job_.ranks / job_.size) == rank) continue;
      whole.values[i] = 0;
      whole.known.reset(i);
      whole.is_whole = false;
    }
    return whole;
  }

  void add_parameter(const std::string& name) {
    for (RankLog& rank : logs_) rank.gradients.names.push_back({name, name});
    Sketch weights = noise();
    const Sketch common = noise();
    Sketch nothing = common;
    nothing.values = {};
    Sketch last = nothing;
    for (int update = 1; update <= job_.updates; ++update) {
      Sketch sum = nothing;
      add(sum, last, job_.carried, job_.rounds);
      for (int rank = 0; rank < job_.ranks; ++rank) {
        for (int position = 0; position < job_.gas; ++position) {
          Backward& backward = logs_[rank].gradients.backwards[(update - 1) * job_.gas + position];
          Sketch& gradient = backward.gradients[name] = noise();
          add(gradient, common, job_.common, job_.says_half);
          add(sum, gradient, job_.weight(name, update, rank, position), job_.rounds);
          if (position == 0) backward.weights[name] = weights;
        }
      }
      last = sum;
      for (float& value : sum.values) value = job_.change(value);
      Sketch applied = nothing;
      add(applied, sum, std::uniform_real_distribution(0.01, 1.0)(random_), job_.rounds);
      add(weights, applied, -0.1, false);
      for (int rank = 0; rank < job_.ranks; ++rank) {
        Application& step = logs_[rank].gradients.applications[update - 1];
        step.gradients[name] = shard_of(applied, rank);
        step.weights[name] = shard_of(weights, rank);
        step.rates[name] = 0.1;
      }
    }
  }

  const MadeUpJob& job_;
  std::mt19937_64 random_;
  RankLogs logs_;
};

}  // namespace

MadeUpJob MadeUpJob::drawn(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto one_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  MadeUpJob job{.seed = seed,
                .ranks = one_of(std::array{1, 2, 2, 3, 4}),
                .gas = one_of(std::array{1, 2, 3, 4, 8}),
                .size = one_of(std::array<std::size_t, 7>{1, 2, 3, 5, 12, 40, 256}),
                .sharded = random() % 2 == 0,
                .rounds = random() % 2 == 0,
                .common = one_of(std::array{0.0, 0.0, 1.0, 10.0, 1000.0})};
  job.says_half = job.rounds && random() % 2 == 0;
  return job;
}

RankLogs MadeUpJob::logs() const { return Maker(*this).logs(); }

}  // namespace derail::props::job
