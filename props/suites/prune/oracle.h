#pragma once

// What must stay. It compares each file with what the tool wrote, so it reads no format and shares
// no logic with the pruner.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "props/harness/invariant.h"
#include "props/suites/prune/directory.h"
#include "props/suites/prune/tools.h"

namespace derail::props::prune {

/// From best to worst.
enum class Health : std::uint8_t {
  whole,
  /// It differs from what was saved only where no reader could tell, so it may count as whole.
  unseen,
  /// It lacks the script's own file, as another does too. It may go as surplus, or stay as recent,
  /// but takes the place of none that is whole.
  partial,
  /// Only a checksum or its values show its damage, so it may go as surplus, but takes no place.
  corrupt,
  broken,
  absent,
};

struct Need {
  Invariant invariant;
  /// Follows "it".
  std::string reason;
};

/// The files of each save, as its tool wrote them.
using Originals = std::map<Step, std::vector<SavedFile>>;

/// The verdicts on one state of the directory.
class Oracle {
 public:
  /// `once_unseen` are the steps whose damage was unseen or partial at some time during this prune.
  /// It may show later, when a neighbour goes or is finished, but the prune has listed by then.
  Oracle(const Workload& workload, const Originals& originals, const Listing& listing,
         const std::set<Step>& once_unseen);

  Health health(Step step) const { return health_.at(step); }
  bool has(Health wanted) const;
  /// Why the checkpoint may not be removed, if it may not. Never for one that is broken.
  std::optional<Need> need_for(const Save& save) const;
  bool is_linked_to(const Save& save) const;
  /// Whether a rerun wrote it, and the step that its time is held against may be a partial one.
  bool may_seem_written_later(const Save& save) const;
  /// Whether a prune has no cause to stop: the best, if it is wanted, is known beyond doubt.
  bool is_settled() const;

 private:
  Health health_of(const Save& save, const SavedFile& file) const;
  bool lacks_alone(const Save& save) const;
  bool has_file(const Save& save, const std::string& name) const;
  bool counts(const Save& save) const { return health(save.step) <= Health::unseen; }
  std::string eval_text() const;
  const Save* best() const;
  std::optional<std::string> other_need_for(const Save& save) const;

  const Workload& workload_;
  const Listing& listing_;
  const std::set<Step>& once_unseen_;
  /// Those with anything left of them, oldest first.
  std::vector<const Save*> present_;
  std::map<Step, Health> health_;
};

}  // namespace derail::props::prune
