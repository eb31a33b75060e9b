#pragma once

#include <string>
#include <vector>

#include "props/cli/command.h"

namespace derail::cli {

/// --baseline and --write-baseline.
struct BaselineFlags {
  std::string read_from;
  std::string write_to;

  void declare(Command& command);

  /// An empty baseline without the flag. `owner` goes to the constructor, after the document.
  template <typename Baseline, typename... Owner>
  Baseline read(const Owner&... owner) const {
    if (read_from.empty()) return {};
    const Json document = read_json_file(read_from);
    return Baseline(JsonView(document, read_from), owner...);
  }

  /// Writes a baseline of all `findings`, and returns it.
  template <typename Baseline, typename Findings, typename... Owner>
  Baseline write(const Findings& findings, const Owner&... owner) const {
    const Json document = Baseline::document(findings, owner...);
    save(document);
    return Baseline(JsonView(document, write_to), owner...);
  }

 private:
  void save(const Json& document) const;
};

/// A line that names the entries which were not found again; empty if there are none.
std::string unseen_line(const std::vector<std::string>& unseen);

}  // namespace derail::cli
