// Signals sent to the real ranks of `derail train --nproc 2`.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <set>
#include <thread>

#include "tests/props/tools/trainer/training.h"

namespace derail::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

constexpr std::string_view kCommitted = "model.ckpt-";
constexpr std::string_view kSaving = ".derail-saving-";
constexpr std::string_view kPruning = ".derail-trash-";

class Signals : public Training, public ::testing::Test {
 protected:
  Words flags(std::int64_t steps, int save_every = 1) const {
    return {"--config",     config_,
            "--nproc",      "2",
            "--keep",       "2",
            "--best",       "loss",
            "--save-every", std::to_string(save_every),
            "--steps",      std::to_string(steps)};
  }

  std::unique_ptr<Program> start(const Words& more = {}) const {
    Words words = command("run", flags(1'000'000));
    words.insert(words.end(), more.begin(), more.end());
    return std::make_unique<Program>(words, Words{"OMP_NUM_THREADS=1"});
  }

  std::set<std::string> names(std::string_view prefix) const {
    std::set<std::string> found;
    std::error_code not_yet;
    for (const auto& entry : std::filesystem::directory_iterator(scratch / "run", not_yet)) {
      if (const std::string name = entry.path().filename(); name.starts_with(prefix)) {
        found.insert(name);
      }
    }
    return found;
  }

  bool has_new(std::string_view prefix, const std::set<std::string>& before) const {
    return !std::ranges::includes(before, names(prefix));
  }

  void await_new(std::string_view prefix, const Program& program) const {
    const std::set<std::string> before = names(prefix);
    const auto deadline = std::chrono::steady_clock::now() + 5min;
    while (!has_new(prefix, before)) {
      if (ranks_of(program).empty() && program.out_so_far().ends_with('\n')) break;
      if (std::chrono::steady_clock::now() > deadline) break;
      std::this_thread::sleep_for(100us);
    }
    if (!program.out_so_far().empty() || std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("training does not go on: " + program.err_so_far());
    }
  }

  static std::vector<pid_t> ranks_of(const Program& program) {
    std::ifstream file(fmt::format("/proc/{0}/task/{0}/children", program.pid()));
    return {std::istream_iterator<pid_t>(file), {}};
  }

  /// Goes on for three steps, and compares with a run that nothing disturbed.
  void expect_nothing_lost() const {
    const std::int64_t steps = run("run", flags(1))["step"].get<std::int64_t>() + 3;
    EXPECT_EQ(run("run", flags(steps))["weights_digest"],
              run("undisturbed", flags(steps, 1'000'000))["weights_digest"]);
    const Finished verified = run_derail({"ckpt", "verify", scratch / "run"});
    EXPECT_EQ(verified.status, 0) << verified.out << verified.err;
    EXPECT_THAT(names(".derail-"), ::testing::ElementsAre(".derail-generation"));
    EXPECT_LE(names(kCommitted).size(), 3);
  }

 private:
  std::string config_ = config(2);
};

TEST_F(Signals, SigtermSavesAndExits) {
  Program program(command("run", flags(1'000'000, 20)), {"OMP_NUM_THREADS=1"});
  await_new(kCommitted, program);
  ::kill(program.pid(), SIGTERM);
  const Finished done = program.wait();
  ASSERT_EQ(done.status, 128 + SIGTERM) << done.err;
  const Json result = Json::parse(done.out);
  EXPECT_EQ(result["interrupted"], true);
  EXPECT_EQ(run("run", flags(1))["weights_digest"], result["weights_digest"]);
  expect_nothing_lost();
}

TEST_F(Signals, TheStatusNamesTheSignalWhicheverProcessGetsIt) {
  for (const bool to_a_rank : {false, true}) {
    const auto program = start();
    await_new(kCommitted, *program);
    ::kill(to_a_rank ? ranks_of(*program).at(1) : program->pid(), SIGINT);
    const Finished done = program->wait();
    EXPECT_EQ(done.status, 128 + SIGINT) << done.err;
    EXPECT_EQ(Json::parse(done.out)["signal"], SIGINT);
  }
}

TEST_F(Signals, AKilledRankIsNamed) {
  const auto program = start();
  await_new(kCommitted, *program);
  ::kill(ranks_of(*program).at(1), SIGKILL);
  const Finished done = program->wait();
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("rank 1 was ended by signal 9"));
}

/// DERAIL_KILLS=50 makes it a long run. A third of the kills go inside a save and a third inside a
/// prune, as the temporary directory that each leaves behind proves.
TEST_F(Signals, SigkillAtAnyMomentLosesNothing) {
  const char* const wanted = std::getenv("DERAIL_KILLS");
  const int kills = wanted == nullptr ? 3 : std::stoi(wanted);
  std::mt19937 random(kills);  // NOLINT(bugprone-random-generator-seed)
  std::map<std::string_view, int> hits;
  for (int kill = 0; hits[kCommitted] + hits[kSaving] + hits[kPruning] < kills; ++kill) {
    ASSERT_LT(kill, 20 * kills) << "too few kills found their moment";
    const std::string_view moment = std::min({kCommitted, kSaving, kPruning},
                                             [&](auto a, auto b) { return hits[a] < hits[b]; });
    const std::set<std::string> before = names(moment);
    const auto program = start();
    // Ranks are frozen to see whether the moment has passed, since a restart costs more.
    for (bool found = false; !found;) {
      await_new(moment, *program);
      std::this_thread::sleep_for(random() % (moment == kCommitted ? 20'000 : 1000) * 1us);
      ::kill(-program->pid(), SIGSTOP);
      std::this_thread::sleep_for(5ms);
      found = has_new(moment, before);
      if (!found) ::kill(-program->pid(), SIGCONT);
    }
    // One rank, whose peer lives to see it, or all at once.
    const std::vector<pid_t> ranks = ranks_of(*program);
    const bool all = moment == kPruning ? random() % 2 == 0 : random() % 3 == 0;
    ::kill(all ? -program->pid() : ranks.at(moment == kPruning ? 0 : random() % 2), SIGKILL);
    hits[moment] += has_new(moment, before);
    ::kill(-program->pid(), SIGCONT);
    EXPECT_NE(program->wait().status, 0);
  }
  fmt::print("killed {} times inside a save, {} inside a prune and {} at random\n", hits[kSaving],
             hits[kPruning], hits[kCommitted]);
  expect_nothing_lost();
}

}  // namespace
}  // namespace derail::testing
