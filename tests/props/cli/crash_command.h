#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "model/text/json.h"
#include "tests/support/paths.h"
#include "tests/support/program.h"

namespace derail::testing {

/// Runs `derail crash` on the folder "d" of a scratch directory.
class CrashCommand : public ::testing::Test {
 protected:
  using Words = std::vector<std::string>;

  /// The file s is whole if it is there.
  static constexpr const char* kWholeOrAbsent = "test ! -e {}/s || grep -q done {}/s";
  static constexpr const char* kCareful = "echo done > t; sync t; mv t s; sync .";
  static constexpr const char* kUnsynced = "echo done > t; mv t s";

  void SetUp() override {
    if (!std::filesystem::exists(build_path("tests/record_actor"))) GTEST_SKIP() << "no recorder";
    scratch_.write("tmp/.keep", "");
  }

  /// The whole command line, with `rest` after the directories.
  Words command(const Words& rest) const {
    Words words{build_path("derail"), "crash", "--dir", scratch_ / "d", "--out", scratch_ / "kept"};
    words.insert(words.end(), rest.begin(), rest.end());
    return words;
  }
  Finished crash(const Words& rest) const { return Program(command(rest)).wait(); }

  /// Tests a shell script that starts in an empty "d". $1 is the scratch directory.
  Finished crash_script(Words flags, const std::string& script) const {
    std::filesystem::remove_all(scratch_ / "d");
    std::filesystem::create_directory(scratch_ / "d");
    const bool injects = std::ranges::count(flags, "--inject") > 0;
    flags.insert(flags.end(),
                 {"--junit", scratch_ / "junit.xml", "--", "sh", "-ec", "cd \"$0\"; " + script,
                  injects ? "{}" : scratch_ / "d", scratch_.path()});
    return crash(flags);
  }
  /// Of the last script.
  std::string junit() const { return file_bytes(scratch_ / "junit.xml"); }

  static Json json_of(const Finished& done) { return parse_json(done.out, "stdout"); }
  static Words causes_of(const Finished& done) {
    Words causes;
    const Json report = json_of(done);
    for (const Json& each : report.value("violations", Json::array())) {
      causes.push_back(each["cause"]);
    }
    return causes;
  }

  Scratch scratch_;
};

}  // namespace derail::testing
