#include "props/cli/baseline_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "props/harness/terminal.h"

namespace derail::cli {

void BaselineFlags::declare(Command& command) {
  command.text("--baseline", read_from, "A file of known findings, which do not fail");
  command.text("--write-baseline", write_to, "Accept what is found, and write it to this file");
}

void BaselineFlags::save(const Json& document) const {
  props::write_output(write_to, dump_json(document, 2) + "\n");
}

std::string unseen_line(const std::vector<std::string>& unseen) {
  if (unseen.empty()) return {};
  return fmt::format("In the baseline, but not seen: {}\n", fmt::join(unseen, ", "));
}

}  // namespace derail::cli
