#include "model/checkpoint/store/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <ranges>
#include <set>

#include "model/checkpoint/store/file_ops.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/env/probe.h"

namespace derail {
namespace {

/// Only how long a reader tries. No answer depends on these for being right.
constexpr int kTriesForAll = 8;
constexpr int kMaxTries = 32;
constexpr std::size_t kTokenBytes = 16;

/// Only ever compared. A file grows with each advance, and an object gets other bytes.
std::string read_generation(RetryingStorage& handle, const std::string& model_dir) {
  const std::string path = join_path(model_dir, kGenerationName);
  const bool on_objects = handle.storage().object_store() != nullptr;
  const auto read = [&] {
    const auto start = read_start(handle, path, on_objects ? kTokenBytes : 0);
    return start ? fmt::format("{} {}", start->file_bytes, start->bytes) : "";
  };
  if (std::string found = read(); on_objects || !found.empty()) return found;
  refresh_lookups(handle, path);
  return read();
}

Listing list_fully(RetryingStorage& handle, CheckpointStore& store) {
  Listing listing = store.list();
  look_into_all(handle, store, listing);
  return listing;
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

/// When what a look has read counts.
enum class Counts : std::uint8_t { never, if_same_saves, if_same_generation, always };

/// Calls `look` until it has run while the committed saves were just those of its listing. One that
/// both listings show was there all along. One that neither shows, but was there in between, has
/// been committed and retired meanwhile, by a pass that advanced the generation in between the two.
/// Returns that generation.
std::string at_one_moment(RetryingStorage& handle, const std::string& model_dir, int most_tries,
                          const std::function<Listing()>& list,
                          const std::function<Counts(const Listing&)>& look) {
  for (int tries = 0; tries < most_tries; ++tries) {
    std::string generation = read_generation(handle, model_dir);
    const Listing listing = list();
    const Counts counts = look(listing);
    if (counts == Counts::never ||
        (counts == Counts::if_same_saves && commits_in(list()) != commits_in(listing))) {
      probe<"snapshot: a save came or went">();
    } else if (counts != Counts::always && read_generation(handle, model_dir) != generation) {
      probe<"snapshot: the generation has changed">();
    } else {
      return generation;
    }
  }
  throw Error(fmt::format("{}: its checkpoints change faster than they can be read", model_dir));
}

History history_of(RetryingStorage& handle, const CheckpointStore& store, const Listing& listing) {
  // Unfinished saves count too: on an object store, the manifest of one may still land.
  History history{listing.highest_sequence};
  std::vector<const Candidate*> candidates;  // The highest step first.
  for (const Candidate& candidate : listing.candidates | std::views::reverse) {
    if (candidate.names.saves.empty()) continue;
    history.sequence = std::max(history.sequence, candidate.names.saves.rbegin()->first.sequence);
    if (candidate.names.latest()) candidates.push_back(&candidate);
  }
  const auto read_first_heads = [&](std::ptrdiff_t count) {
    for (auto next = candidates.begin(); next != candidates.end() && count > 0; ++next) {
      const auto head = store.read_head(handle, **next);
      history.highest_step =
          std::max(history.highest_step, head ? head->info.highest_step : (*next)->step);
      if (head) --count;
    }
  };
  if (std::ssize(candidates) > kLatestCommits) read_first_heads(1);
  std::ranges::sort(candidates, std::greater(),
                    [](const Candidate* candidate) { return candidate->names.latest(); });
  read_first_heads(kLatestCommits);
  return history;
}

}  // namespace

bool advance_generation(RetryingStorage& handle, const std::string& model_dir) {
  const std::string path = join_path(model_dir, kGenerationName);
  FileSystem* files = handle.storage().file_system();
  if (files != nullptr && kind_of(handle, path).value_or(EntryKind::file) != EntryKind::file)
    return false;
  // Each try puts a token of its own, so one that lands late brings no earlier value back. No
  // fsync is needed, since no reader outlives a power loss.
  return RetryingStorage::unless_writes_are_refused([&] {
    handle.retry([&] {
      const auto writer = files != nullptr ? files->append(path) : handle.storage().create(path);
      write_all(*writer, files != nullptr ? "." : to_hex(handle.env().tasks.unique_id()));
      writer->close();
    });
  });
}

Survey survey_snapshot(RetryingStorage& handle, CheckpointStore& store, Need need,
                       const std::function<bool(const Survey&, const Listing&)>& read_beside) {
  Survey survey;
  SaveId first_latest;
  int tries = 0;
  const auto look = [&](const Listing& listing) {
    if (++tries == 1) {
      for (const SaveId& save : commits_in(listing) | std::views::keys) first_latest = save;
    }
    survey = survey_listing(handle, store, listing).survey;
    if (read_beside && !read_beside(survey, listing)) return Counts::never;
    if (need == Need::all || tries < kTriesForAll) return Counts::if_same_saves;
    // One later than all in the first listing was the last committed, at some moment since.
    const std::vector<CheckpointInfo> complete = survey.complete();
    if (!complete.empty() && id_of(complete.back()) > first_latest) return Counts::always;
    probe<"corner: a survey does not settle, and may lack the latest checkpoint">();
    return Counts::if_same_saves;
  };
  at_one_moment(
      handle, store.model_dir(), kMaxTries, [&] { return list_fully(handle, store); }, look);
  return survey;
}

Inspection inspect_snapshot(RetryingStorage& handle, CheckpointStore& store,
                            const std::string& name, Step step) {
  Inspection inspection;
  const auto look = [&](const Listing& listing) {
    inspection = store.inspect(handle, listing.candidates.front());
    return Counts::if_same_saves;
  };
  at_one_moment(
      handle, store.model_dir(), kMaxTries, [&] { return Listing{{store.look_up(name, step)}}; },
      look);
  return inspection;
}

History history_snapshot(RetryingStorage& handle, CheckpointStore& store) {
  History history;
  // The latest commit goes only for a later one, so its pass advances the generation after this.
  const auto look = [&](const Listing& listing) {
    history = history_of(handle, store, listing);
    return Counts::if_same_generation;
  };
  const auto list = [&] { return list_fully(handle, store); };
  history.has_generation = !at_one_moment(handle, store.model_dir(), INT_MAX, list, look).empty();
  return history;
}

}  // namespace derail
