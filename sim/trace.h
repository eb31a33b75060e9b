#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "model/env/tasks.h"

namespace derail::sim {

enum class EventKind : std::uint8_t {
  call,        ///< A call to storage.
  collective,  ///< A collective was posted or has completed.
  log,
  milestone,  ///< Something that belongs in the short story of a failure.
  fault,
  violation,
};

/// One file or directory, for people to read.
struct ListedPath {
  /// A directory's ends in '/'.
  std::string path;
  /// Such as "412 bytes".
  std::string detail;

  bool operator==(const ListedPath&) const = default;
};

/// Storage at one moment, sorted by path.
struct StorageSnapshot {
  std::vector<ListedPath> visible;
  /// What any power loss would keep.
  std::vector<ListedPath> durable;

  bool operator==(const StorageSnapshot&) const = default;
};

struct Event {
  Duration time{};
  /// The task, as "rank 0" or "pruner"; empty for the world itself.
  std::string lane;
  EventKind kind = EventKind::call;
  std::string text;
  /// The events of one collective share this; otherwise 0.
  std::uint64_t link = 0;
  /// Storage just after the event, if the trace takes snapshots.
  std::shared_ptr<const StorageSnapshot> storage;
};

/// All that happened in a run.
class Trace {
 public:
  void add(Event event);
  /// Folds a result, such as the bits of a tensor, into the digest.
  void mix(std::uint64_t value);
  void take_snapshots(std::function<StorageSnapshot()> snapshot) {
    snapshot_ = std::move(snapshot);
  }

  const std::vector<Event>& events() const { return events_; }
  std::vector<Event> release_events() { return std::move(events_); }
  std::uint64_t digest() const { return digest_; }

 private:
  std::vector<Event> events_;
  std::uint64_t digest_ = 0;
  std::function<StorageSnapshot()> snapshot_;
};

}  // namespace derail::sim
