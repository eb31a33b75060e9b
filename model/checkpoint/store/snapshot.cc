#include "model/checkpoint/store/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>

#include "model/checkpoint/store/file_ops.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

/// Only how long a reader tries. No answer depends on these for being right.
constexpr int kTriesForAll = 8;
constexpr int kMaxTries = 32;
constexpr std::uint64_t kMaxGenerationBytes = 64;

/// Only ever compared. On a file system it is the file's size, and on an object store its bytes.
std::string read_generation(RetryingStorage& handle, const std::string& model_dir) {
  const std::string path = join_path(model_dir, kGenerationName);
  const bool on_objects = handle.storage().object_store() != nullptr;
  const auto read = [&]() -> std::string {
    try {
      return handle.retry([&] {
        return on_objects ? read_file(handle.storage(), path, kMaxGenerationBytes)
                          : std::to_string(handle.storage().open(path)->size());
      });
    } catch (const StorageError& error) {
      if (!is_out_of_reach(error)) throw;
      return "";
    }
  };
  if (std::string found = read(); on_objects || !found.empty()) return found;
  refresh_lookups(handle, path);
  return read();
}

/// With whether it has data, since a late put can bring a manifest back, but not its files.
std::set<std::pair<SaveId, bool>> commits_in(const Listing& listing) {
  std::set<std::pair<SaveId, bool>> commits;
  for (const Candidate& candidate : listing.candidates) {
    for (const auto& [save, names] : candidate.names.saves) {
      if (names.has_manifest()) commits.emplace(save, names.has_data);
    }
  }
  return commits;
}

enum class Look : std::uint8_t { counts_if_unchanged, counts, saw_a_change };

/// Calls `look` until it has run while the committed saves were just those of its listing. One that
/// both listings show was there all along. One that neither shows, but was there in between, has
/// been committed and retired meanwhile, by a pass that advanced the generation in between the two.
void at_one_moment(RetryingStorage& handle, const std::string& model_dir, int most_tries,
                   const std::function<Listing()>& list,
                   const std::function<Look(const Listing&)>& look) {
  for (int tries = 0; tries < most_tries; ++tries) {
    const std::string generation = read_generation(handle, model_dir);
    const Listing listing = list();
    const Look result = look(listing);
    if (result == Look::counts) return;
    if (result == Look::saw_a_change || commits_in(list()) != commits_in(listing)) {
      probe<"snapshot: a save came or went">();
    } else if (read_generation(handle, model_dir) != generation) {
      probe<"snapshot: only the generation shows a change">();
    } else {
      return;
    }
  }
  throw Error(fmt::format("{}: its checkpoints change faster than they can be read", model_dir));
}

History history_of(RetryingStorage& handle, const CheckpointStore& store, const Listing& listing) {
  // Unfinished saves count too: on an object store, the manifest of one may still land.
  History history{listing.highest_sequence};
  std::vector<const Candidate*> candidates;
  for (const Candidate& candidate : listing.candidates | std::views::reverse) {
    if (candidate.names.saves.empty()) continue;
    history.sequence = std::max(history.sequence, candidate.names.saves.rbegin()->first.sequence);
    candidates.push_back(&candidate);
  }
  const auto read_first_heads = [&](std::ptrdiff_t count) {
    for (auto next = candidates.begin(); next != candidates.end() && count > 0; ++next) {
      const auto head = store.read_head(handle, **next);
      if (!head) continue;
      history.highest_step = std::max(history.highest_step, head->info.highest_step);
      --count;
    }
  };
  if (std::ssize(candidates) > kLatestCommits) read_first_heads(1);
  std::ranges::sort(candidates, std::greater(),
                    [](const Candidate* candidate) { return candidate->names.latest(); });
  read_first_heads(kLatestCommits);
  return history;
}

}  // namespace

void advance_generation(RetryingStorage& handle, const std::string& model_dir) {
  const std::string path = join_path(model_dir, kGenerationName);
  FileSystem* files = handle.storage().file_system();
  // Each try puts a value of its own, so one that lands late brings no earlier value back. No
  // fsync is needed, since no reader outlives a power loss.
  RetryingStorage::unless_writes_are_refused([&] {
    handle.retry([&] {
      const auto writer = files != nullptr ? files->append(path) : handle.storage().create(path);
      write_all(*writer,
                files != nullptr ? "." : fmt::format("{:016x}\n", handle.env().tasks.unique_id()));
      writer->close();
    });
  });
}

Survey survey_snapshot(RetryingStorage& handle, CheckpointStore& store, Need need,
                       const std::function<bool(const Survey&, const Listing&)>& read_beside) {
  Survey survey;
  std::set<std::pair<SaveId, bool>> first_commits;
  int tries = 0;
  const auto look = [&](const Listing& listing) {
    if (++tries == 1) first_commits = commits_in(listing);
    survey = survey_listing(handle, store, listing).survey;
    if (read_beside && !read_beside(survey, listing)) return Look::saw_a_change;
    if (need == Need::all || tries < kTriesForAll) return Look::counts_if_unchanged;
    // A save that the first listing lacked was the last committed, at some moment since.
    const std::vector<CheckpointInfo> complete = survey.complete();
    if (!complete.empty() && !first_commits.contains({id_of(complete.back()), true})) {
      return Look::counts;
    }
    probe<"corner: a survey does not settle, and may lack the latest checkpoint">();
    return Look::counts_if_unchanged;
  };
  at_one_moment(
      handle, store.model_dir(), kMaxTries, [&] { return list_fully(handle, store); }, look);
  return survey;
}

Inspection inspect_snapshot(RetryingStorage& handle, CheckpointStore& store,
                            const std::string& name, Step step) {
  Inspection inspection;
  at_one_moment(
      handle, store.model_dir(), kMaxTries, [&] { return Listing{{store.look_up(name, step)}}; },
      [&](const Listing& listing) {
        inspection = store.inspect(handle, listing.candidates.front());
        return Look::counts_if_unchanged;
      });
  return inspection;
}

History history_snapshot(RetryingStorage& handle, CheckpointStore& store) {
  History history;
  at_one_moment(
      handle, store.model_dir(), std::numeric_limits<int>::max(),
      [&] { return list_fully(handle, store); },
      [&](const Listing& listing) {
        history = history_of(handle, store, listing);
        return Look::counts_if_unchanged;
      });
  return history;
}

}  // namespace derail
