#pragma once

// A workload of the checkpoint suite. docs/scenario.schema.json gives its JSON form.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "model/checkpoint/eval_log.h"
#include "model/checkpoint/retention.h"
#include "model/text/json.h"

namespace derail::props::checkpoint {

inline constexpr std::size_t kMaxOps = 1000;

/// The ranks, or a process beside them, which works through its ops at its own pace.
enum class Actor : std::uint8_t { trainer, evaluator, reader, other_job };

enum class Verb : std::uint8_t {
  save,
  save_async,
  restore,
  restore_by_path,
  eval,
  pin,
  unpin,
  prune,
  wait_for_save,
  wait_for_prune,
  wait,
  latest,
  dataloader_state,
  best,
  // These end the job. The next op starts a new one.
  close,
  throw_error,
  kill,
  power_loss,
};

/// How the evaluator writes a line.
enum class LineStyle : std::uint8_t { plain, slow, torn, no_newline, crlf, after_blank };

struct Op {
  Verb verb = Verb::save;
  std::optional<Step> step;
  Actor actor = Actor::trainer;
  Metrics metrics;
  LineStyle style = LineStyle::plain;

  bool ends_job() const { return verb >= Verb::close; }
};

/// What an entry that is there before the run holds.
enum class ForeignEntryKind : std::uint8_t {
  file,
  directory,   ///< Another tool's files.
  checkpoint,  ///< A copy of a whole checkpoint.
  symlink,     ///< To a whole checkpoint elsewhere.
  model_dir,   ///< Three whole checkpoints.
};

struct ForeignEntry {
  /// In model_dir or, after "../", beside it.
  std::string name;
  ForeignEntryKind kind = ForeignEntryKind::file;
};

struct Workload {
  int ranks = 1;
  std::string model_dir = "run";
  RetentionPolicy retention;
  std::int64_t files_per_rank = 1;
  /// The size of each.
  std::int64_t file_bytes = 24;
  std::int64_t block_bytes = 1024;
  std::vector<ForeignEntry> others;
  std::vector<Op> ops;
};

/// As "save 20", or "evaluator eval 10 auc=0.5 torn".
std::string to_string(const Op& op);
std::string_view name_of(Actor actor);

/// Throws UsageError.
Workload read_workload(const JsonView& view);
/// Leaves out what has its default.
Json to_json(const Workload& workload);

}  // namespace derail::props::checkpoint
