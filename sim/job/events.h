#pragma once

// What the threads of a rank ask for, and what they tell.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/env/tasks.h"
#include "model/text/json.h"
#include "sim/job/exchange.h"
#include "sim/job/file_call.h"
#include "sim/job/log.h"

namespace derail::sim::job {

/// A rank or a thread is about to run its first line.
struct StartThread {};
struct StartUpdate {};
struct StartCollective {
  /// Among those of its rank.
  std::int64_t number = 0;
  Post post;
};
struct WaitForCollective {
  std::int64_t number = 0;
  /// False if derail's own Python waits, where NCCL would order two calls.
  bool is_asked_for = false;
  /// If set, it only asks whether the collective is complete, and waits at most this long.
  std::optional<Duration> polls_for;
  /// After this it gives up, and the collective's group is broken if it `collects`.
  std::optional<Duration> timeout;
  /// False if it leaves the outputs for a later wait.
  bool collects = true;
};
struct UseStore {
  std::string store, operation, key, value;
  std::int64_t amount = 0;
  std::optional<Duration> timeout;
};
struct Sleep {
  Duration length{};
};
/// A call that the network guard refuses.
struct RefusedConnection {
  std::string text;
  int error = 0;
};

/// What a thread waits at a gate to do.
using Request = std::variant<StartThread, StartUpdate, StartCollective, WaitForCollective, UseStore,
                             Sleep, RefusedConnection, FileCall>;

/// No two threads of a job have the same, and none has 0.
using ThreadId = int;

/// A thread that waits for its turn.
struct Gate {
  ThreadId thread = 0;
  int rank = 0;
  bool is_main = false;
  Request request;
  /// Empty for a system call, whose stack is known only once it has been made.
  std::string stack;
  Duration arrived{};
  /// What read_message has made it of, unless that is large.
  std::string message;

  /// Null if it waits for something else.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&request);
  }
  /// After how long it goes on in any case, if it does. See Timeouts for those of collectives.
  std::optional<Duration> timeout() const;
};

struct StepMade {
  /// With no update and no place yet.
  OptimizerStep step;
  /// Whether it belongs to the same update as the step before it.
  bool continues = false;
  std::vector<double> weights_before, weights_after;
  /// If it is not what it was at the rank's last step.
  std::optional<Setup> setup;
};
/// An exception is ending the rank.
struct Failure {
  std::string text;
};
/// The job needs something that derail cannot give.
struct Refusal {
  std::string text;
};
/// The rank has written to a tensor of a collective before it has waited for that.
struct TensorEdited {
  std::int64_t number = 0;
  bool is_input = false;
};
/// A thread has come to a stage of a call that makes a folder unless it is there.
struct MakingFolder {
  enum class Stage : std::uint8_t { begun, done, failed };
  Stage stage = Stage::begun;
};
/// For GradientLog::add.
struct GradientNote {
  std::string call;
  Json fields;
  std::string payload;
};

/// For LoaderLog::add.
struct LoaderNote {
  Json fields;
};

/// What a thread tells, without waiting.
struct Note {
  std::variant<StepMade, Failure, Refusal, TensorEdited, MakingFolder, GradientNote, LoaderNote>
      event;
  std::string stack;
  /// As a Gate's.
  std::string message;
};

/// A call that names a file, and is no gate.
struct FileUse {
  enum class Kind : std::uint8_t {
    reads_original,  ///< It opens a file that was there before the run.
    /// In TMPDIR, /dev/shm or a cache: it opens a file to change it, or renames one to there.
    makes_elsewhere,
    changes_elsewhere,  ///< Any other change there.
    looks_elsewhere,
    /// It lists or moves a folder there, and so depends on paths that it does not name.
    spans_elsewhere,
    /// From now on, gates do not show all that it does or learns. It has mapped a file of the
    /// private copy to change it, or has reached a server that is no part of the job.
    goes_unseen,
  };
  Kind kind = Kind::looks_elsewhere;
  std::string path;

  auto operator<=>(const FileUse&) const = default;
};

/// Reads a message of sim/job/python's hub. A Gate has no thread, rank or time yet.
std::variant<Gate, Note> read_message(std::string bytes);

}  // namespace derail::sim::job
