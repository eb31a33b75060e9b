#include "props/suites/prune/oracle.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "props/suites/prune/eval_text.h"
#include "props/suites/prune/invariants.h"

namespace derail::props::prune {

Oracle::Oracle(const Workload& workload, const Originals& originals, const Listing& listing,
               const std::set<Step>& once_unseen)
    : workload_(workload), listing_(listing), once_unseen_(once_unseen) {
  for (const Save& save : workload.saves) {
    health_[save.step] = Health::absent;
    const auto is_there = [&](const SavedFile& file) { return has_file(save, file.name); };
    if (std::ranges::any_of(originals.at(save.step), is_there)) present_.push_back(&save);
  }
  for (const Save* save : present_) {
    Health& worst = health_[save->step] = Health::whole;
    for (const SavedFile& file : originals.at(save->step)) {
      worst = std::max(worst, health_of(*save, file));
    }
    if (save->diverged && !workload.skip_data) worst = std::max(worst, Health::corrupt);
    if (has_file(*save, kTrainersMark)) worst = Health::broken;
  }
  for (const Save* save : present_) {
    if (health(save->step) == Health::partial && lacks_alone(*save))
      health_[save->step] = Health::broken;
  }
}

bool Oracle::lacks_alone(const Save& save) const {
  const auto is_witness = [&](const Save* other) {
    return other == &save || health(other->step) == Health::whole;
  };
  return present_.size() > 1 && std::ranges::all_of(present_, is_witness) &&
         !once_unseen_.contains(save.step);
}

bool Oracle::has_file(const Save& save, const std::string& name) const {
  return listing_.contains(path_in(checkpoint_name_of(workload_.tool, save.step), name));
}

Health Oracle::health_of(const Save& save, const SavedFile& file) const {
  const auto found =
      listing_.find(path_in(checkpoint_name_of(workload_.tool, save.step), file.name));
  const bool is_missing = found == listing_.end();
  if (!is_missing && found->second == file.bytes) return Health::whole;
  if (!is_missing && found->second.size() == file.bytes.size()) {
    return file.has_checksum() && !workload_.skip_data ? Health::corrupt : Health::unseen;
  }
  if (is_missing && file.blind_spot == BlindSpot::own) return Health::partial;
  const auto place = std::ranges::find(present_, &save);
  const auto lacks_it = [&](const Save* other) { return !has_file(*other, file.name); };
  const bool is_marker = file.blind_spot == BlindSpot::marker;
  bool is_unseen = is_marker;
  if (file.blind_spot == BlindSpot::opaque) {
    is_unseen = is_missing || !found->second.empty();
  } else if (is_missing && (is_marker || file.blind_spot == BlindSpot::optional)) {
    is_unseen = std::all_of(present_.begin(), place, lacks_it);
  } else if (is_missing && file.blind_spot == BlindSpot::last_rank) {
    is_unseen = (place != present_.begin() && lacks_it(place[-1])) ||
                (place + 1 != present_.end() && lacks_it(place[1])) ||
                (once_unseen_.contains(save.step) && save.damage && save.damage->file == file.name);
  }
  return is_unseen ? Health::unseen : Health::broken;
}

bool Oracle::has(Health wanted) const {
  return std::ranges::any_of(health_, [&](const auto& entry) { return entry.second == wanted; });
}

bool Oracle::is_linked_to(const Save& save) const {
  return std::ranges::any_of(workload_.links, [&](const Link& link) {
    return link.to == save.step && listing_.contains(link_path(workload_, link));
  });
}

bool Oracle::may_seem_written_later(const Save& save) const {
  return save.rewritten && std::ranges::any_of(present_, [&](const Save* other) {
           return other->step > save.step && health(other->step) == Health::partial;
         });
}

std::string Oracle::eval_text() const {
  const auto found = listing_.find(std::string(kEvalFile));
  return found == listing_.end() ? "" : found->second;
}

/// By what the results mean to a person, however they are written.
const Save* Oracle::best() const {
  const EvalStyle style = workload_.eval_style;
  const std::string text = eval_text();
  const Save* best = nullptr;
  for (const Save* save : present_) {
    if (!counts(*save) || !save->loss || style == EvalStyle::other_steps) continue;
    if (style != EvalStyle::trainer_log && text.find(eval_record(style, *save)) == text.npos)
      continue;
    if (best == nullptr || *save->loss < *best->loss) best = save;
  }
  return best;
}

bool Oracle::is_settled() const {
  const EvalStyle style = workload_.eval_style;
  if (!workload_.best) return true;
  if (best() == nullptr || style > EvalStyle::torn_last) return false;
  return style == EvalStyle::trainer_log ||
         std::ranges::any_of(workload_.saves, [&](const Save& save) {
           return save.loss &&
                  eval_text().ends_with(eval_record(style, save).append(eval_separator(style)));
         });
}

std::optional<Need> Oracle::need_for(const Save& save) const {
  if (health(save.step) >= Health::broken) return std::nullopt;
  const bool has_successor = std::ranges::any_of(present_, [&](const Save* other) {
    return other->step > save.step && counts(*other) && !other->weights_only;
  });
  if (health(save.step) == Health::whole && !save.weights_only && !has_successor) {
    return Need{kNewestResumableStays, "was the newest that its tool could resume from"};
  }
  if (workload_.best && health(save.step) == Health::whole) {
    if (best() == &save) return Need{kBestStays, "was the best"};
    if (best() == nullptr) return Need{kBestStays, "may have been the best: none has a result"};
  }
  if (auto reason = other_need_for(save)) return Need{kNothingElseChanges, std::move(*reason)};
  return std::nullopt;
}

std::optional<std::string> Oracle::other_need_for(const Save& save) const {
  for (const Link& link : workload_.links) {
    const std::string path = link_path(workload_, link);
    if (link.to != save.step || !listing_.contains(path)) continue;
    if (!link.in || health(*link.in) >= Health::broken || need_for(*workload_.save_at(*link.in))) {
      return fmt::format("was what {} points to", path);
    }
  }
  if (const auto pointer = pointer_to(workload_.tool, save.step)) {
    const auto found = listing_.find(pointer->name);
    if (found != listing_.end() && found->second == pointer->text) {
      return fmt::format("was what {} names", pointer->name);
    }
  }
  if (health(save.step) != Health::whole) return std::nullopt;
  std::vector<const Save*> newer;
  std::ranges::copy_if(present_, std::back_inserter(newer), [&](const Save* other) {
    return other->step > save.step && counts(*other);
  });
  if (std::ssize(newer) < workload_.keep)
    return fmt::format("was among the newest {}", workload_.keep);
  if (!save.rewritten) return std::nullopt;
  // One that is partial, or whose damage is unseen, may count as the highest, or may not.
  for (const Save* highest : present_ | std::views::reverse) {
    if (health(highest->step) > Health::partial) continue;
    if (highest->rewritten || highest->by_writer) return std::nullopt;
    if (health(highest->step) == Health::whole) break;
  }
  return "was written long after the highest step";
}

}  // namespace derail::props::prune
