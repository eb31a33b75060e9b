#include "props/tools/run/command_line.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <optional>

#include "model/env/error.h"
#include "props/harness/terminal.h"

namespace derail::props::job {
namespace {

using Words = std::vector<std::string>;

constexpr std::array<std::string_view, 9> kLaunchers = {"torchrun",
                                                        "accelerate",
                                                        "deepspeed",
                                                        "mpirun",
                                                        "srun",
                                                        "torch.distributed.run",
                                                        "torch.distributed.launch",
                                                        "accelerate.commands.launch",
                                                        "deepspeed.launcher.runner"};
constexpr std::array<std::string_view, 6> kRankOptions = {"--nproc_per_node", "--nproc-per-node",
                                                          "--num_processes",  "--num-processes",
                                                          "--num_gpus",       "-np"};

/// `words` are what follows the launcher's name.
[[noreturn]] void refuse_launcher(std::string_view launcher, const Words& words) {
  const auto script = std::ranges::find_if(
      words, [](const std::string& word) { return word.ends_with(".py") || word == "-m"; });
  std::string ranks = "2";
  for (auto word = words.begin(); word != script; ++word) {
    const std::size_t equals = word->find('=');
    if (std::ranges::count(kRankOptions, word->substr(0, equals)) == 0) continue;
    const bool apart = equals == std::string::npos && std::next(word) != script;
    const std::string value = apart ? *std::next(word) : word->substr(equals + 1);
    if (!value.empty() && value.find_first_not_of("0123456789") == std::string::npos) ranks = value;
  }
  std::string rest = script == words.end() ? " SCRIPT" : "";
  for (auto word = script; word != words.end(); ++word) rest += " " + shell_quoted(*word);
  throw UsageError(
      fmt::format("derail starts the ranks itself, so leave out {}:\n  derail run --nproc {} -- "
                  "python{}",
                  launcher, ranks, rest));
}

}  // namespace

sim::job::PythonCommand python_command(const JobSpec& job) {
  const Words& words = job.command;
  const std::string program = std::filesystem::path(words[0]).filename();
  if (std::ranges::count(kLaunchers, program) > 0) {
    refuse_launcher(program, {words.begin() + 1, words.end()});
  }
  auto script = words.begin() + 1;
  while (script != words.end() && script->starts_with('-') && *script != "-m" && *script != "-c") {
    script += (*script == "-X" || *script == "-W") && script + 1 != words.end() ? 2 : 1;
  }
  const bool is_module = script != words.end() && *script == "-m";
  if (program.ends_with(".py") || program.ends_with("sh") || script == words.end() ||
      *script == "-c" || (is_module && script + 1 == words.end())) {
    throw UsageError("the command must be PYTHON SCRIPT ARGS, or PYTHON -m MODULE ARGS");
  }
  if (is_module && std::ranges::count(kLaunchers, script[1]) > 0) {
    refuse_launcher(script[1], {script + 2, words.end()});
  }
  const std::string here = std::filesystem::current_path();
  if (std::error_code ignored; !is_module && !std::filesystem::is_regular_file(*script, ignored)) {
    throw UsageError(fmt::format("{}: there is no such script, seen from {}", *script, here));
  }
  return {{words.begin(), script}, {script, words.end()}, here, job.ranks, job.on_gpu};
}

std::vector<std::string> split_words(std::string_view text, std::string_view place) {
  Words words;
  bool in_word = false;
  char quote = 0;
  for (const char c : text) {
    if (quote == 0 && std::isspace(static_cast<unsigned char>(c)) != 0) {
      in_word = false;
      continue;
    }
    if (!std::exchange(in_word, true)) words.emplace_back();
    if (quote == 0 && (c == '"' || c == '\'')) {
      quote = c;
    } else if (quote != 0 && c == quote) {
      quote = 0;
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) throw UsageError(fmt::format("{}: a {} is not closed", place, quote));
  return words;
}

}  // namespace derail::props::job
