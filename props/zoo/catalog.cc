#include "props/zoo/catalog.h"

#include <fmt/format.h>

#include "model/env/error.h"
#include "model/text/words.h"
#include "props/suites/checkpoint/suite.h"
#include "props/suites/train/suite.h"
#include "props/suites/zero/suite.h"
#include "props/zoo/checkpoint/bugs.h"
#include "props/zoo/gradient/bugs.h"

namespace derail::props {
namespace {

template <typename Item, typename NameOf>
const Item& find_named(const std::vector<Item>& items, const NameOf& name_of, std::string_view kind,
                       std::string_view name, std::string_view place) {
  std::vector<std::string_view> names;
  for (const Item& item : items) {
    if (names.emplace_back(name_of(item)) == name) return item;
  }
  throw UsageError(fmt::format("{}: {}{}", place, unknown_word(kind, name, names),
                               kind == "bug" ? " (`derail zoo --list` shows them all)" : ""));
}

}  // namespace

const std::vector<ListedSuite>& all_suites() {
  static const std::vector<ListedSuite> suites = {
      {&zero_suite(), 3, zero_enumeration},

      {&checkpoint_suite(), 8, [](int /*length*/) { return checkpoint_enumeration(); }, true},

      {&train_suite(), 1},
  };
  return suites;
}

const std::vector<Bug>& all_bugs() {
  static const std::vector<Bug> bugs = [] {
    std::vector<Bug> all = gradient_bugs();
    for (Bug& bug : checkpoint_bugs()) all.push_back(std::move(bug));
    return all;
  }();
  return bugs;
}

const ListedSuite& find_suite(std::string_view name, std::string_view place) {
  const auto name_of = [](const ListedSuite& listed) { return listed.suite->name(); };
  return find_named(all_suites(), name_of, "suite", name, place);
}

const Bug& find_bug(std::string_view name, std::string_view place) {
  const auto name_of = [](const Bug& bug) -> std::string_view { return bug.name; };
  return find_named(all_bugs(), name_of, "bug", name, place);
}

}  // namespace derail::props
