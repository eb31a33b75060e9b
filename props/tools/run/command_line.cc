#include "props/tools/run/command_line.h"

#include <fmt/format.h>
#include <histedit.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

#include "model/env/error.h"
#include "model/text/words.h"

namespace derail::props::job {
namespace {

using sim::job::Words;

/// Only to save time: the first job would show any other.
constexpr std::array<std::string_view, 4> kLauncherModules = {
    "torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch",
    "deepspeed.launcher.runner"};
constexpr auto kRemoteLaunchers =
    std::to_array<std::string_view>({"srun", "sbatch", "salloc", "mpirun", "mpiexec", "horovodrun",
                                     "ssh", "docker", "podman", "kubectl", "ray"});

}  // namespace

std::optional<sim::job::Program> plain_python(const Words& command) {
  const std::string program = std::filesystem::path(command[0]).filename();
  if (!program.starts_with("python") ||
      program.find_first_not_of("0123456789.t", program.find('n') + 1) != std::string::npos) {
    return std::nullopt;
  }
  auto script = command.begin() + 1;
  const auto takes_name = [&] { return *script == "-m" || *script == "-c"; };
  while (script != command.end() && script->starts_with('-') && !takes_name()) {
    const bool has_value = *script == "-X" || *script == "-W";
    // As in -um, which Python itself may take apart.
    if (script->find_first_of("XW") != 1 && script->find_first_of("mc") != std::string::npos) {
      return std::nullopt;
    }
    script += has_value && script + 1 != command.end() ? 2 : 1;
  }
  if (script == command.end() || (takes_name() && script + 1 == command.end())) {
    throw UsageError(fmt::format("{} needs a script, or -m and a module", command[0]));
  }
  if (*script == "-m" && std::ranges::count(kLauncherModules, script[1]) > 0) return std::nullopt;
  return sim::job::Program{{command.begin(), script}, {script, command.end()}};
}

void refuse_other_machines(const Words& command) {
  const std::string program = std::filesystem::path(command[0]).filename();
  if (std::ranges::count(kRemoteLaunchers, program) == 0) return;
  throw UsageError(
      fmt::format("derail cannot control the processes that {} starts. Give the command that it "
                  "runs, and the number of ranks, as in:\n"
                  "  derail run --nproc 2 -- python train.py",
                  program));
}

void require_script(const sim::job::Program& python) {
  const std::string& script = python.arguments[0];
  std::error_code ignored;
  if (script == "-m" || script == "-c" ||
      std::filesystem::is_regular_file(std::filesystem::path(python.directory) / script, ignored)) {
    return;
  }
  throw UsageError(fmt::format("{}: there is no such script in {}", script, python.directory));
}

std::vector<std::string> split_words(std::string_view text, std::string_view place) {
  // The tokenizer stops at a newline, and makes an empty word of a continued line. So lines are
  // joined first, and a form feed stands in for each newline that is left.
  const std::string line = replaced(replaced(std::string(text), "\\\n", ""), "\n", "\f");
  const std::unique_ptr<Tokenizer, decltype(&tok_end)> tokenizer(tok_init(" \t\r\v\f"), tok_end);
  int count = 0;
  const char** tokens = nullptr;
  if (const int open = tok_str(tokenizer.get(), line.c_str(), &count, &tokens); open != 0) {
    throw UsageError(fmt::format("{}: a {} is not closed", place, open == 1 ? '\'' : '"'));
  }
  Words words(tokens, tokens + count);
  for (std::string& word : words) std::ranges::replace(word, '\f', '\n');
  return words;
}

}  // namespace derail::props::job
