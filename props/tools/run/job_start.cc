#include "props/tools/run/job_start.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "model/env/error.h"
#include "model/text/words.h"
#include "props/harness/terminal.h"
#include "props/tools/run/command_line.h"
#include "props/tools/run/workload.h"
#include "sim/job/start/probe.h"

namespace derail::props::job {
namespace {

using sim::job::JobFolders;
using sim::job::JobStart;
using sim::job::Probed;

/// As in sim/job/python/start/guard.py.
constexpr std::string_view kStartsOthers =
    "the job trains in a process that derail has not started";

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  const auto same = [](unsigned char a, unsigned char b) { return std::tolower(a) == b; };
  return std::ranges::any_of(
      words, [&](std::string_view word) { return !std::ranges::search(text, word, same).empty(); });
}

Probed probe_for_ranks(const TypedCommand& command, const JobFolders& folders, bool may_guess) {
  show_progress("finding out what the command starts");
  const auto with_gpus = [&](int gpus) {
    return probe(command.words, {command.surroundings, gpus, command.ranks != 0, may_guess},
                 folders);
  };
  // A launcher that sees one GPU would start one process, even where it is told to start two.
  Probed probed = with_gpus(command.ranks != 0 ? command.ranks : 2);
  const auto has_failed_with = [&](std::initializer_list<std::string_view> words) {
    return probed.status.value_or(0) != 0 && mentions(probed.output, words);
  };
  if (command.ranks == 0 && has_failed_with({"gpu", "device", "slot"})) {
    for (const int gpus : {8, 1}) {
      if (Probed other = with_gpus(gpus); !other.status) return other;
    }
  }
  const auto is_rank = [](const sim::job::SeenPython& each) { return each.rank.has_value(); };
  if (command.ranks != 0 && has_failed_with({"rank'", "world_size'", "master_addr'"}) &&
      !probed.family.empty() && std::ranges::none_of(probed.family, is_rank)) {
    // It expects to be started as a rank, which --nproc asks for.
    probed.family.back().rank = 0;
    probed.status.reset();
  }
  return probed;
}

void require_ranks(const Probed& probed) {
  if (!probed.status) return;
  const std::string printed = probed.output.empty() ? "" : " It printed:\n" + probed.output;
  if (*probed.status != 0) {
    throw UsageError(
        fmt::format("the command fails with status {} before it trains, with no fault injected.{}",
                    *probed.status, printed));
  }
  throw UsageError(
      probed.family.empty()
          ? "the command starts no Python that derail can see. derail needs Python 3.9 or later, "
            "started without -I, -E or -S, and with the environment variables that derail sets." +
                printed
          : "the job makes no update that derail can see." + printed);
}

void require_words_to_pass(const TypedCommand& command, const sim::job::Words& added,
                           const JobFolders& folders) {
  TypedCommand longer = command;
  longer.words.insert(longer.words.end(), added.begin(), added.end());
  const Probed probed = probe_for_ranks(longer, folders, false);
  if (!probed.status) {
    const JobStart start = start_of(probed.command, probed.family);
    const sim::job::Words& got = (start.parent ? *start.parent : start.ranks[0]).arguments;
    if (got.size() > added.size() && std::equal(added.rbegin(), added.rend(), got.rbegin())) return;
  }
  throw UsageError(folders.in_users_terms(
      fmt::format("{} does not pass `{}` on to its ranks. Give the command that it starts.",
                  command.words[0], fmt::join(added, " "))));
}

/// `expected` is the number of machines that its launcher is told of. `start` is that of one.
JobStart with_ranks_asked_for(JobStart start, const TypedCommand& command, int expected) {
  const int ranks = command.ranks;
  const int found = static_cast<int>(start.ranks.size()) * expected;
  const int count = ranks != 0 ? ranks : found;
  if (count > kMaxRanks) {
    throw UsageError(fmt::format("the command starts {} ranks, and the limit is {}. Give --nproc.",
                                 found, kMaxRanks));
  }
  const int machines =
      command.machines != 0 ? command.machines : sim::job::machines_for(count, expected);
  if (count % machines != 0) {
    throw UsageError(fmt::format(
        "--nodes: {} cannot be split evenly among {} machines. Give --nproc, for the ranks of all "
        "machines together.",
        counted(count, "rank"), machines));
  }
  if (start.is_resizable && (ranks != 0 || machines > 1 || expected > 1)) {
    return resized(std::move(start), count, machines);
  }
  if (machines > 1) {
    throw UsageError(
        "the job starts its own ranks, and derail cannot split those among machines. Have torchrun "
        "start them, or give --nodes 1.");
  }
  if (ranks != 0 && ranks != found) {
    throw UsageError(fmt::format(
        "the job starts {} of its own on a machine with {}, and derail cannot make that {}. Set "
        "their number by the job's own option.",
        counted(found, "rank"), counted(ranks, "GPU"), ranks));
  }
  return start;
}

void require_runnable(const JobStart& start) {
  for (int rank = 0; rank < std::ssize(start.ranks); ++rank) {
    const sim::job::Program& program = start.ranks[rank];
    if (program.python[0] != start.ranks[0].python[0]) {
      throw UsageError(fmt::format("rank 0 runs {} and rank {} runs {}. Give all the same Python.",
                                   start.ranks[0].python[0], rank, program.python[0]));
    }
    if (start.stand_in_of(rank) == nullptr) require_script(program);
  }
}

}  // namespace

JobStart find_start(const TypedCommand& command, const JobFolders& folders, bool may_guess) {
  refuse_other_machines(command.words);
  may_guess &= command.ranks != 0 || !sim::job::names_several_gpus(sim::job::own_variables());
  JobStart start;
  int machines_expected = 1;
  if (auto plain = may_guess ? plain_python(command.words) : std::nullopt) {
    plain->variables = sim::job::own_variables();
    plain->directory = folders.working;
    start = {.ranks = {std::move(*plain)}, .is_guess = true};
  } else {
    const Probed probed = probe_for_ranks(command, folders, may_guess);
    require_ranks(probed);
    start = start_of(probed.command, probed.family);
    machines_expected = probed.machines;
    start.is_guess = probed.has_stopped_at_script;
    // The job must start as many again.
    if (!start.is_resizable) start.gpus = std::max(start.gpus, probed.gpus);
  }
  start = with_ranks_asked_for(std::move(start), command, machines_expected);
  require_runnable(start);
  for (const sim::job::Words& added : command.additions) {
    if (!start.passes_words_on && !added.empty()) require_words_to_pass(command, added, folders);
  }
  return start;
}

std::optional<JobStart> second_guess(const TypedCommand& command, const JobFolders& folders,
                                     std::string_view error) {
  if (mentions(error, {kStartsOthers})) return find_start(command, folders, false);
  // As when Lightning is told to use two GPUs, and sees one.
  const std::string_view cause = error.substr(0, error.find('\n'));
  if (command.ranks != 0 || !cause.starts_with(kFailsWithoutFault) ||
      !mentions(cause, {"gpu", "device"})) {
    return std::nullopt;
  }
  try {
    JobStart start = find_start(command, folders, false);
    return start.ranks.size() > 1 ? std::optional(std::move(start)) : std::nullopt;
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

}  // namespace derail::props::job
