#include "props/cli/tensors.h"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>

#include "model/os/exec.h"
#include "props/zoo/catalog.h"

namespace derail::cli {
namespace {

constexpr const char* kProgramVariable = "DERAIL_TENSORS";

/// Empty if there is none.
std::string second_program() {
  if (const char* named = std::getenv(kProgramVariable)) return named;
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("derail-tensors");
  return !error && std::filesystem::exists(beside, error) ? beside.string() : "";
}

}  // namespace

void require_tensors(std::string_view what) {
  if (props::tensor_catalog() != nullptr) return;
  throw props::NeedsTensors(fmt::format("{} needs tensors.", what));
}

void prefer_tensors() {
  if (!second_program().empty()) require_tensors("this command");
}

std::string hand_over(const std::vector<std::string_view>& arguments) {
  const std::string program = second_program();
  if (program.empty()) return std::string(kHowToGetTensors);
  std::vector<std::string> words = {program};
  words.insert(words.end(), arguments.begin(), arguments.end());
  // Emptied, so that a variable which names this very program cannot make a loop.
  const int error = Executable(words, {fmt::format("{}=", kProgramVariable)}).exec();
  return fmt::format("Cannot run {}, which should have them: {}", program, error_text(error));
}

}  // namespace derail::cli
