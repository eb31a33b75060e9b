#pragma once

// Every suite, invariant and known bug, by name.

#include <string_view>
#include <vector>

#include "model/env/error.h"
#include "props/harness/suite.h"

namespace derail::props {

/// What was asked for needs LibTorch, which this program does not link.
class NeedsTensors : public UsageError {
 public:
  using UsageError::UsageError;
};

/// The part of the catalog that needs LibTorch.
struct TensorCatalog {
  ListedSuite zero;
  ListedSuite train;
  std::vector<Bug> bugs;
};

/// Null in a program without LibTorch. The program's link decides: zoo/gradient has the real one.
const TensorCatalog* tensor_catalog();

/// The names of all suites, also of those that this program lacks.
std::vector<std::string> suite_names();

/// Those that this program has.
const std::vector<ListedSuite>& all_suites();
/// Those of them in which a bug can be planted.
std::vector<ListedSuite> suites_with_bugs();
const std::vector<Bug>& all_bugs();

/// These throw NeedsTensors for what only a program with LibTorch has, and otherwise UsageError,
/// with a suggestion, as "<place>: unknown ...".
const ListedSuite& find_suite(std::string_view name, std::string_view place);
const Bug& find_bug(std::string_view name, std::string_view place);

}  // namespace derail::props
