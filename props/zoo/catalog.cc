#include "props/zoo/catalog.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/suites/checkpoint/suite.h"
#include "props/suites/prune/suite.h"
#include "props/tools/run/suite.h"
#include "props/zoo/checkpoint/bugs.h"

namespace derail::props {
namespace {

struct Entry {
  std::string_view name;
  /// Its suite is null if this program lacks it.
  ListedSuite listed;
};

/// A seed's runs depend on this order, so a new suite goes last.
const std::vector<Entry>& entries() {
  const TensorCatalog* tensors = tensor_catalog();
  static const std::vector<Entry> entries = {
      {"zero", tensors != nullptr ? tensors->zero : ListedSuite()},
      {"checkpoint",
       {&checkpoint_suite(), 8, [](int /*length*/) { return checkpoint_enumeration(); }, true,
        &checkpoint_guide(), checkpoint_races}},
      {"train", tensors != nullptr ? tensors->train : ListedSuite()},
      {"prune", {&prune_suite(), 2}},
  };
  return entries;
}

}  // namespace

std::vector<std::string> suite_names() {
  std::vector<std::string> names;
  for (const Entry& entry : entries()) names.emplace_back(entry.name);
  return names;
}

const std::vector<ListedSuite>& all_suites() {
  static const std::vector<ListedSuite> suites = [] {
    std::vector<ListedSuite> present;
    for (const Entry& entry : entries()) {
      if (entry.listed.suite != nullptr) present.push_back(entry.listed);
    }
    return present;
  }();
  return suites;
}

const std::vector<Bug>& all_bugs() {
  static const std::vector<Bug> bugs = [] {
    std::vector<Bug> all;
    if (const TensorCatalog* tensors = tensor_catalog()) all = tensors->bugs;
    for (Bug& bug : checkpoint_bugs()) all.push_back(std::move(bug));
    return all;
  }();
  return bugs;
}

std::vector<ListedSuite> suites_with_bugs() {
  std::vector<ListedSuite> suites = all_suites();
  std::erase_if(suites, [](const ListedSuite& listed) { return listed.suite == &prune_suite(); });
  return suites;
}

const ListedSuite& find_suite(std::string_view name, std::string_view place) {
  // Its scenarios come from `derail run`, so no search draws any.
  static const ListedSuite job{&job::job_suite()};
  if (name == job.suite->name()) return job;
  const auto found = std::ranges::find(entries(), name, &Entry::name);
  if (found == entries().end()) {
    const std::vector<std::string> names = suite_names();
    throw UsageError(
        fmt::format("{}: {}", place, unknown_word("suite", name, {names.begin(), names.end()})));
  }
  if (found->listed.suite == nullptr) {
    throw NeedsTensors(fmt::format("{}: the {} suite needs tensors.", place, name));
  }
  return found->listed;
}

const Bug& find_bug(std::string_view name, std::string_view place) {
  std::vector<std::string_view> names;
  for (const Bug& bug : all_bugs()) {
    if (names.emplace_back(bug.name) == name) return bug;
  }
  if (tensor_catalog() == nullptr) {
    throw NeedsTensors(
        fmt::format("{}: {}\nOnly checkpoint bugs are known here: gradient bugs need tensors.",
                    place, unknown_word("bug", name, names)));
  }
  throw UsageError(fmt::format("{}: {} (`derail zoo --list` shows them all)", place,
                               unknown_word("bug", name, names)));
}

}  // namespace derail::props
