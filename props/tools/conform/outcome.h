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

struct Outcome {
  enum class Ending : std::uint8_t { finished, refused, crashed, hung };

  /// Those that moved the weights, up to the first that left them not finite.
  std::vector<Update> updates;
  Ending ending = Ending::finished;
  /// The op that was refused, unless the config was.
  std::optional<std::size_t> refused_op;
  /// Why it did not finish.
  std::string message;

  bool refused() const { return ending == Ending::refused; }
  bool broke_down() const { return ending == Ending::crashed || ending == Ending::hung; }
  /// Messages may differ.
  bool same_as(const Outcome& other) const {
    return ending == other.ending && updates == other.updates;
  }
};

Outcome contract_outcome(const Loop& loop);

/// From each rank's reply to "run". Throws UsageError for one that breaks the protocol.
Outcome read_outcome(const std::vector<JsonView>& replies, const Loop& loop);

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
};

/// Empty only if the two are the same.
std::set<Symptom> symptoms_of(const Outcome& actual, const Outcome& expected);
std::string_view name_of(Symptom symptom);
std::string_view meaning_of(Symptom symptom);

/// "op 3 applies 0, 1 x2; op 7 applies 2".
std::string describe(const Outcome& outcome);
Json to_json(const Outcome& outcome);

/// A line for the reference, then one for each group of stages with the same outcome.
std::vector<std::string> comparison(std::string_view reference, const Outcome& expected,
                                    const std::map<int, Outcome>& stages);
/// "stage 1", "stages 0, 1".
std::string describe_stages(const std::set<int>& stages);

}  // namespace derail::props::conform
