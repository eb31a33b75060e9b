#pragma once

// The commit and removal protocols, behind one interface for file systems and object stores.
// docs/checkpoint-protocols.md has the steps, and the invariants that they keep.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/directory.h"
#include "model/checkpoint/store/step_names.h"
#include "model/checkpoint/store/uploads.h"

namespace derail {

/// A directory that may be a checkpoint.
struct Candidate {
  std::string name;
  /// -1 if the manifest may be of any step.
  Step step = -1;
  /// On an object store, the keys in it, relative to it and in order.
  std::vector<ObjectInfo> keys;
  /// On a file system, empty until look_into has been called.
  StepNames names;
};

/// What the names in a model directory show.
struct Listing {
  /// In order of step.
  std::vector<Candidate> candidates;
  /// Those that have names of their own.
  std::vector<Leftover> leftovers;
  /// Whether inspecting the candidates could find more.
  bool hides_leftovers = false;
  std::vector<SurveyEntry> ignored;
  /// Of the saves that have left only a leftover or a fence, or higher.
  std::int64_t highest_sequence = 0;

  /// An empty one if the step has none.
  const Candidate& of(Step step) const;
};

struct Inspection {
  /// Nothing if there is no checkpoint, damaged or not, and nothing of anyone else's.
  std::optional<SurveyEntry> entry;
  /// For a complete one: where its manifest is, and what that says.
  std::string manifest_path;
  std::string manifest_text;
  std::vector<Leftover> leftovers;
  /// Files are missing, and late puts could have brought back all the others.
  bool is_remnant = false;
  /// A pass has given notice, so a request that removes it may be on its way.
  bool has_notice = false;
  bool is_empty = false;
};

/// What a pass has decided to remove.
struct Removal {
  std::vector<CheckpointInfo> expired;
  std::vector<Leftover> leftovers;
  /// Of any saves. Those of a save go when it does.
  SaveUploads uploads;
};

/// One model directory. For one task at a time.
class CheckpointStore {
 public:
  explicit CheckpointStore(std::string model_dir) : model_dir_(std::move(model_dir)) {}
  virtual ~CheckpointStore() = default;
  const std::string& model_dir() const { return model_dir_; }

  // No listing is a snapshot: readers go through snapshot.h. Those of these calls that take a
  // `handle` can be shared out among helpers.

  virtual Listing list() = 0;
  virtual void look_into(RetryingStorage& handle, Candidate& candidate) const = 0;
  /// The directory `name`, looked into, without listing the others.
  virtual Candidate look_up(const std::string& name, Step step) = 0;
  virtual Inspection inspect(RetryingStorage& handle, const Candidate& candidate) const = 0;
  /// Unverified, and cheaper than inspect. Nothing if there is no manifest that can be read.
  std::optional<CheckpointInfo> read_head(RetryingStorage& handle,
                                          const Candidate& candidate) const;

  /// `is_first` if nothing shows that an earlier save has made the model directory durable.
  virtual void begin(const SaveId& save, bool is_first) = 0;
  /// Where the ranks write. Does no I/O.
  virtual std::string staging_folder(const SaveId& save) const = 0;
  /// Makes the checkpoint visible and durable. If it throws, the checkpoint is absent or whole.
  virtual void commit(const Manifest& manifest) = 0;

  /// Makes durable every commit so far, since its writer may have died before it could.
  virtual void make_durable() = 0;
  /// Makes what it safely can of `removal` invisible, durably, and deletes none of its data. Adds
  /// to `retired` as it goes.
  virtual void retire(const Listing& listing, const Removal& removal,
                      std::vector<Step>& retired) = 0;
  /// Deletes what retire made invisible.
  virtual void erase() = 0;

 protected:
  std::string model_dir_;
};

/// `handle` must outlive the store.
std::unique_ptr<CheckpointStore> open_store(RetryingStorage& handle, const std::string& model_dir);

void look_into_all(RetryingStorage& handle, const CheckpointStore& store, Listing& listing);

struct FullSurvey {
  Survey survey;
  std::vector<Leftover> leftovers;
};

FullSurvey survey_listing(RetryingStorage& handle, const CheckpointStore& store,
                          const Listing& listing);

// What both kinds of store do alike.

/// For each name: nothing if it is no file.
using Sizes = std::vector<std::optional<std::uint64_t>>;
using FindSizes =
    std::function<Sizes(const std::string& folder, const std::vector<std::string>& names)>;

/// Reads the manifest at `manifest_path`, and checks it against the sizes of the files in its
/// folder, which is relative to `directory`. Has no entry if the manifest does not exist.
Inspection inspect_manifest(RetryingStorage& handle, const std::string& directory,
                            const std::string& manifest_path, Step step,
                            const FindSizes& find_sizes);

/// An entry that has no valid manifest.
SurveyEntry passed_over(const std::string& path, Step step, EntryState state, std::string problem);
inline SurveyEntry without_manifest(const std::string& path, Step step) {
  return passed_over(path, step, EntryState::no_manifest, path + ": it has no manifest");
}

}  // namespace derail
