#pragma once

// What a loop did to the weights, and how that compares with the contract.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/text/json.h"
#include "props/tools/conform/case.h"

namespace derail::props::conform {

/// How often a micro-batch counted. It has several values where ranks or shards disagree.
using Count = std::set<double>;
inline constexpr double kNotFinite = std::numeric_limits<double>::infinity();

struct Update {
  std::size_t op = 0;
  /// Without the micro-batches that did not count.
  std::map<int, Count> counts;

  bool operator==(const Update&) const = default;
};

/// Where the weights first part from those that one batch gives.
struct Deviation {
  std::size_t op = 0;
  /// For the parameter that is furthest off, as a share of how far one batch has moved it.
  double share = 0;
};

/// What counts and weights may be off by. The probes' gradients are exact in every dtype, but a
/// framework may divide by gas or by the world size in bf16, which is off by up to 0.4% each time.
inline constexpr double kRounding = 0.02;

struct Outcome {
  enum class Ending : std::uint8_t { finished, refused, crashed, hung };

  /// Those that moved the weights, up to the first that left them not finite.
  std::vector<Update> updates;
  Ending ending = Ending::finished;
  /// The op that was refused, unless the config was.
  std::optional<std::size_t> refused_op;
  /// Why it did not finish.
  std::string message;
  /// Only an optimizer probe can have one, and it has no `updates`.
  std::optional<Deviation> deviation;

  bool refused() const { return ending == Ending::refused; }
  bool broke_down() const { return ending == Ending::crashed || ending == Ending::hung; }
  /// Messages may differ, and so may the place and the size of a deviation.
  bool same_as(const Outcome& other) const {
    return ending == other.ending && updates == other.updates &&
           deviation.has_value() == other.deviation.has_value();
  }
};

Outcome contract_outcome(const Loop& loop);
/// What the case's probe reads if the contract holds.
Outcome expected_outcome(const Case& test);

/// From each rank's reply to "run". Throws UsageError for one that breaks the protocol.
Outcome read_outcome(const std::vector<JsonView>& replies, const Loop& loop);
/// The part of that which tells of an error.
Outcome read_ending(const std::vector<JsonView>& replies, const Loop& loop);

/// The worst first.
enum class Symptom : std::uint8_t {
  hang,
  crash,
  refusal,
  not_finite,
  uneven,
  repeated,
  scaled,
  dropped,
  kept,
  moved,
  partly_dropped,
  partly_repeated,
  unlike_one_batch,
};

/// Empty only if the two are the same.
std::set<Symptom> symptoms_of(const Outcome& actual, const Outcome& expected);
/// Where the parameters of an awkward model disagree, this says in which way.
std::set<Symptom> symptoms_of(const Outcome& actual, const Case& test);
std::string_view name_of(Symptom symptom);
std::string_view meaning_of(Symptom symptom);

/// "op 3 applies 0, 1 x2; op 7 applies 2".
std::string describe(const Outcome& outcome, Probe probe = Probe::plain);
Json to_json(const Outcome& outcome);

/// A line for what is expected, then one for each group of stages with the same outcome.
std::vector<std::string> comparison(const Case& test, const std::map<int, Outcome>& stages);
/// "stage 1", "stages 0, 1".
std::string describe_stages(const std::set<int>& stages);

}  // namespace derail::props::conform
