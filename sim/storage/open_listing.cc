#include "sim/storage/open_listing.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/env/probe.h"
#include "sim/strategy/split_mix.h"

namespace derail::sim {
namespace {

std::int64_t choose_tear(Scheduler& scheduler) {
  Choices& choices = scheduler.choices();
  auto drawn = static_cast<std::int64_t>(choices.pick(kListingShowsAll + 1, ChoiceKind::outcome));
  if (drawn == kListingShowsAll && choices.one_in(2)) {
    drawn += static_cast<std::int64_t>(choices.pick(info_of(Question::listing_tear).most - 1));
  }
  return scheduler.answer(Question::listing_tear, drawn);
}

}  // namespace

OpenListing::OpenListing(Volume& volume, InodeId directory)
    : volume_(volume), directory_(directory) {
  const Tree& tree = volume.model.visible();
  seen_.reserve(tree.inode(directory).entries.size());
  for (const auto& [name, child] : tree.inode(directory).entries) {
    seen_.push_back({name, tree.inode(child).kind});
  }
  volume.listings.push_back(this);
}

OpenListing::~OpenListing() { std::erase(volume_.listings, this); }

void OpenListing::note_change(const Volume& volume, InodeId directory) {
  for (OpenListing* listing : volume.listings) {
    if (listing->directory_ == directory) listing->follow();
  }
}

void OpenListing::follow() {
  const Tree& tree = volume_.model.visible();
  const auto& now = tree.inode(directory_).entries;
  for (const Entry& entry : seen_) {
    if (!now.contains(entry.name)) fleeting_.insert(entry.name);
  }
  for (const auto& [name, child] : now) {
    auto entry = std::ranges::lower_bound(seen_, name, {}, &Entry::name);
    if (entry == seen_.end() || entry->name != name) {
      entry = seen_.insert(entry, {name});
      fleeting_.insert(name);
    }
    entry->kind = tree.inode(child).kind;
  }
}

std::vector<Entry> OpenListing::finish(const Connection& connection) {
  if (fleeting_.empty()) return std::move(seen_);
  Scheduler& scheduler = connection.disk().scheduler();
  const std::int64_t tear = choose_tear(scheduler);
  SplitMix random(tear);
  std::vector<std::string> wrong;
  for (const std::string& name : fleeting_) {
    const bool is_there = volume_.model.visible().find(directory_, name).has_value();
    const bool is_shown = tear == kListingIsOfItsEnd ? is_there
                          : tear == kListingMissesAll
                              ? false
                              : tear == kListingShowsAll || random.below(2) == 0;
    if (!is_shown) seen_.erase(std::ranges::lower_bound(seen_, name, {}, &Entry::name));
    if (is_shown != is_there) wrong.push_back((is_shown ? "still has " : "misses ") + name);
  }
  if (!wrong.empty()) {
    probe<"storage: a listing of a directory is torn">();
    scheduler.record(EventKind::milestone,
                     fmt::format("gets a listing that {}", fmt::join(wrong, ", ")));
  }
  return std::move(seen_);
}

}  // namespace derail::sim
