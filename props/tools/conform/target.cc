#include "props/tools/conform/target.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "model/text/words.h"

namespace derail::props::conform {
namespace {

constexpr int kProtocol = 1;
constexpr std::size_t kMostItems = 256;
constexpr int kHighestStage = 9;
/// A longer window has no other kind of micro-batch in it, and only costs more.
constexpr int kLargestGas = 8;

/// Settings become part of file names.
Words read_settings(const JsonView& list) {
  Words settings;
  for (const JsonView& item : list.items(kMostItems)) {
    const std::string& word = item.string();
    const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
    if (word.empty() || word.size() > 40 || !std::ranges::all_of(word, plain)) {
      item.fail("a setting's name has 1 to 40 letters, digits, '_' and '-'");
    }
    settings.insert(word);
  }
  return settings;
}

/// The optional list `key`, whose items each add a model or an optimizer to a variant.
std::vector<Words> read_probes(const JsonView& reply, std::string_view key,
                               const Description& description) {
  std::vector<Words> probes;
  const std::optional<JsonView> list = reply.find(key);
  if (!list) return probes;
  for (const JsonView& item : list->items(kMostItems)) {
    const Words& settings = probes.emplace_back(read_settings(item));
    const Words added = description.probe_words(settings);
    if (added.empty() || std::ranges::count(description.variants, without(settings, added)) == 0) {
      item.fail("it must be one of the variants, and a setting that none of them has");
    }
  }
  return probes;
}

void read_config(const JsonView& config, Description& description) {
  description.config = {.stage = static_cast<int>(config["stage"].integer(0, kHighestStage)),
                        .managed = config["managed"].boolean()};
  if (std::ranges::count(description.stages, description.config->stage) == 0) {
    config["stage"].fail("it is not one of the stages");
  }
  for (const JsonView& note : config["notes"].items(kMostItems)) {
    description.notes.push_back(shortened(note.string(), 500));
  }
}

void fix_gas(std::int64_t gas, Description& description) {
  description.gas = static_cast<int>(std::min<std::int64_t>(gas, kLargestGas));
  if (gas > kLargestGas) {
    description.notes.push_back(fmt::format("the search uses gas {}, not {}", kLargestGas, gas));
  }
}

}  // namespace

std::string Description::title() const {
  std::vector<std::string> pieces;
  for (const auto& [package, version] : versions) pieces.push_back(package + " " + version);
  return fmt::format("{} ({})", name, fmt::join(pieces, ", "));
}

const std::vector<Words>& Description::variants_of(Probe probe) const {
  if (probe == Probe::plain) return variants;
  return probe == Probe::model ? models : optimizers;
}

Words Description::probe_words(Words settings) const {
  for (const Words& variant : variants) settings = without(std::move(settings), variant);
  return settings;
}

Description read_description(const JsonView& reply, std::optional<std::int64_t> gas) {
  if (reply["protocol"].integer() != kProtocol) {
    reply["protocol"].fail(fmt::format("this derail speaks version {}", kProtocol));
  }
  Description description{.name = shortened(reply["name"].string()),
                          .unmanaged = reply.boolean_or("unmanaged", false)};
  for (const auto& [package, version] : reply["versions"].members()) {
    description.versions[shortened(package)] = shortened(version.string());
  }
  for (const JsonView& stage : reply["stages"].items(kHighestStage + 1)) {
    description.stages.push_back(static_cast<int>(stage.integer(0, kHighestStage)));
  }
  if (description.stages.empty()) reply["stages"].fail("there must be at least one");
  for (const JsonView& variant : reply["variants"].items(kMostItems)) {
    description.variants.push_back(read_settings(variant));
  }
  if (description.variants.empty() || !description.variants[0].empty()) {
    reply["variants"].fail("the first must be []");
  }
  description.models = read_probes(reply, "models", description);
  description.optimizers = read_probes(reply, "optimizers", description);
  for (const JsonView& use : reply["documented"].items(kMostItems)) {
    description.documented.push_back(split_words(use.string()));
  }
  for (const JsonView& feature : reply["ruled_out"].items(kMostItems)) {
    description.ruled_out.insert(feature.string());
  }
  if (const auto config = reply.find("config")) {
    read_config(*config, description);
    if (const auto own = config->find("gas"); own && !gas) gas = own->integer(1);
  }
  if (gas) fix_gas(*gas, description);
  return description;
}

}  // namespace derail::props::conform
