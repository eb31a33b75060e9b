#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "props/tools/conform/case.h"
#include "props/tools/conform/outcome.h"

namespace derail::props::conform {

/// What a driver says of its framework.
struct Description {
  /// What the user's config fixes.
  struct Config {
    int stage = 0;
    bool managed = true;
  };

  std::string name;
  std::map<std::string, std::string> versions;
  std::vector<int> stages;
  /// The settings that go together, the most used first. The first is empty.
  std::vector<Words> variants;
  /// The same for the other probes. Each adds its own words to one of `variants`. The first model
  /// is the plainest, and the one that optimizers train.
  std::vector<Words> models;
  std::vector<Words> optimizers;
  /// Each is a feature, with any settings that it needs.
  std::vector<Words> documented;
  /// Features that the framework tells its users to avoid.
  Words ruled_out;
  bool unmanaged = false;
  std::optional<Config> config;
  /// Unset, a search varies it.
  std::optional<int> gas;
  std::vector<std::string> notes;

  /// "DeepSpeed (deepspeed 0.19.5, torch 2.13.0)".
  std::string title() const;
  std::vector<int> searched_stages() const { return config ? std::vector{config->stage} : stages; }
  const std::vector<Words>& variants_of(Probe probe) const;
  /// Those of `settings` that name a model or an optimizer.
  Words probe_words(Words settings) const;
};

/// Throws UsageError for a reply to "hello" that breaks the protocol. `gas` overrides that of the
/// config.
Description read_description(const JsonView& reply, std::optional<std::int64_t> gas = {});

struct ScriptRequest {
  Case test;
  std::vector<int> stages;
  /// For the script's opening comment.
  std::string title;
};

/// Thrown by a target once the user has pressed Ctrl-C.
struct Interrupted : std::exception {
  const char* what() const noexcept override { return "interrupted"; }
};

/// A framework under test.
class Target {
 public:
  virtual ~Target() = default;

  virtual const Description& description() const = 0;
  /// With a new engine. Whatever the framework does is an outcome, and not an exception.
  virtual Outcome run(const Case& test, int stage) = 0;
  /// A program that shows the same with the framework alone.
  virtual std::string script(const ScriptRequest& request) = 0;
};

}  // namespace derail::props::conform
