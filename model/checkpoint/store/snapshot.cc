#include "model/checkpoint/store/snapshot.h"

#include <fmt/format.h>

#include <algorithm>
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
constexpr int kMaxTries = 100;
constexpr std::size_t kTokenBytes = 16;

/// Only ever compared. Each advance adds to its size, or gives it a new token as its first bytes.
std::string read_generation(RetryingStorage& handle, const std::string& model_dir) {
  const std::string path = join_path(model_dir, kGenerationName);
  auto start = read_start(handle, path, kTokenBytes);
  if (!start && handle.storage().file_system() != nullptr) {
    refresh_lookups(handle, path);
    start = read_start(handle, path, kTokenBytes);
  }
  return start ? fmt::format("{} {}", start->file_bytes, start->bytes) : "";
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

/// One try at reading the directory, from when this is made.
struct Moment {
  bool has_same_generation() const {
    if (read_generation(handle, model_dir) == generation) return true;
    probe<"snapshot: the generation has changed">();
    return false;
  }

  /// Whether the committed saves have been just those of `listing` since it ended. One that both
  /// listings show was there all along. One that neither shows, but was there in between, has been
  /// committed and retired meanwhile, by a pass that advanced the generation in between the two.
  bool has_lasted() const {
    if (commits_in(list()) == commits_in(listing)) return has_same_generation();
    probe<"snapshot: a save came or went">();
    return false;
  }

  RetryingStorage& handle;
  const std::string& model_dir;
  std::function<Listing()> list;
  std::string generation = read_generation(handle, model_dir);
  Listing listing = list();
};

[[noreturn]] void give_up(const std::string& model_dir) {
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
          std::max(history.highest_step, head ? head->highest_step : (*next)->step);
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
  // Each try has a token of its own, so one that lands late brings no earlier value back. No fsync
  // is needed, since no reader outlives a power loss.
  const auto put_token = [&](const std::string& at) {
    write_file(handle.storage(), at, to_hex(handle.env().tasks.unique_id()));
  };
  const auto append = [&] {
    const auto writer = files->append(path);
    write_all(*writer, ".");
    writer->close();
  };
  return RetryingStorage::unless_writes_are_refused([&] {
    if (files == nullptr) return handle.retry([&] { put_token(path); });
    if (handle.succeeds_unless(StorageCode::denied, append)) return;
    // It is another user's. Whoever may prune here may replace it.
    const Leftover bin{LeftoverKind::trash, {1, -1, handle.env().tasks.unique_id()}};
    const std::string folder = join_path(model_dir, leftover_name(bin));
    make_directory(handle, folder);
    handle.retry([&] {
      put_token(join_path(folder, kGenerationName));
      files->rename(join_path(folder, kGenerationName), path);
    });
    remove_trees(handle, {folder});
  });
}

Survey survey_snapshot(RetryingStorage& handle, CheckpointStore& store, Need need,
                       const std::function<bool(const Survey&, const Listing&)>& read_beside) {
  for (int tries = 1; tries <= kMaxTries; ++tries) {
    const Moment moment{handle, store.model_dir(), [&] { return list_fully(handle, store); }};
    // A save never changes, so it is enough that the names have lasted and the latest is whole.
    const bool latest_will_do = need == Need::latest && tries >= kTriesForAll;
    if (latest_will_do && !moment.has_lasted()) continue;
    Survey survey = survey_listing(handle, store, moment.listing).survey;
    if (read_beside && !read_beside(survey, moment.listing)) continue;
    if (const auto complete = survey.complete(); latest_will_do && !complete.empty()) {
      const auto commits = commits_in(moment.listing);
      if (!commits.empty() && id_of(complete.back()) == commits.rbegin()->first) return survey;
      probe<"corner: a survey does not settle, and may lack the latest checkpoint">();
    }
    if (moment.has_lasted()) return survey;
  }
  give_up(store.model_dir());
}

Inspection inspect_snapshot(RetryingStorage& handle, CheckpointStore& store,
                            const std::string& name, Step step) {
  for (int tries = 1; tries <= kMaxTries; ++tries) {
    const Moment moment{handle, store.model_dir(),
                        [&] { return Listing{{store.look_up(name, step)}}; }};
    Inspection inspection = store.inspect(handle, moment.listing.candidates.front());
    if (moment.has_lasted()) return inspection;
  }
  give_up(store.model_dir());
}

History history_snapshot(RetryingStorage& handle, CheckpointStore& store) {
  for (;;) {
    const Moment moment{handle, store.model_dir(), [&] { return list_fully(handle, store); }};
    History history = history_of(handle, store, moment.listing);
    history.has_generation = !moment.generation.empty();
    // The latest commit goes only for a later one, so its pass advances the generation after this.
    if (moment.has_same_generation()) return history;
  }
}

}  // namespace derail
