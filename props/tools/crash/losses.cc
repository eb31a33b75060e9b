#include "props/tools/crash/losses.h"

#include <algorithm>
#include <random>
#include <set>
#include <string_view>

namespace derail::props::crash {
namespace {

using sim::Fate;
using sim::Operation;
using sim::OperationKind;

constexpr std::uint64_t kPageBytes = 4096;
constexpr int kSampledSubsets = 8;

template <typename Predicate>
std::vector<Loss> losing(Unsynced unsynced, Predicate is_lost) {
  std::vector<Loss> losses;
  for (std::size_t index = 0; index < unsynced.size(); ++index) {
    if (is_lost(unsynced[index], index)) losses.push_back({unsynced[index].tag});
  }
  return losses;
}

/// The later changes to the same names go too, since keeping any would keep the first.
std::vector<Loss> losing_name(Unsynced from_it_on) {
  std::set<std::pair<sim::InodeId, std::string_view>> names;
  return losing(from_it_on, [&](const Operation& operation, std::size_t index) {
    const auto places = {&operation.from, &operation.to};
    const auto is_lost = [&](const sim::Place* place) {
      return names.contains({place->directory, place->name});
    };
    if (index > 0 && std::ranges::none_of(places, is_lost)) return false;
    for (const sim::Place* place : places) {
      if (!place->name.empty()) names.emplace(place->directory, place->name);
    }
    return true;
  });
}

std::vector<Fate> fates_of_write(std::uint64_t length) {
  return {{Fate::lost},
          {Fate::zero_filled, 0},
          {Fate::torn, length / 2},
          {Fate::zero_filled, length / 2},
          {Fate::torn, length - 1}};
}

}  // namespace

void lose_wholesale(Unsynced unsynced, const Offer& offer) {
  const auto writes = [](const Operation& each, auto) { return each.kind == OperationKind::write; };
  if (offer(losing(unsynced, writes))) offer(losing(unsynced, [](auto&, auto) { return true; }));
}

void lose_one_thing(Unsynced unsynced, const Offer& offer) {
  std::set<sim::InodeId> files;
  for (std::size_t index = unsynced.size(); index-- > 0;) {
    const Operation& operation = unsynced[index];
    if (operation.changes_names()) {
      if (!offer(losing_name(unsynced.subspan(index)))) return;
    } else if (files.insert(operation.inode).second) {
      const auto data = [&](const Operation& each, auto) {
        return !each.changes_names() && each.inode == operation.inode;
      };
      const auto writes = [&](const Operation& each, auto) {
        return each.kind == OperationKind::write && each.inode == operation.inode;
      };
      if (!offer(losing(unsynced, writes)) || !offer(losing(unsynced, data))) return;
    }
  }
}

void lose_in_detail(Unsynced unsynced, const Offer& offer) {
  for (std::size_t index = unsynced.size(); index-- > 0;) {
    const Operation& operation = unsynced[index];
    if (operation.kind == OperationKind::write) {
      for (const Fate fate : fates_of_write(operation.data.size())) {
        if (!offer({{operation.tag, fate}})) return;
      }
    }
    if (operation.kind == OperationKind::truncate && !offer({{operation.tag}})) return;
    if (!offer(losing(unsynced, [&](auto&, std::size_t each) { return each != index; })) ||
        !offer(losing(unsynced, [&](auto&, std::size_t each) { return each >= index; }))) {
      return;
    }
  }
}

void lose_subsets(Unsynced unsynced, const Offer& offer) {
  if (unsynced.size() <= kAllSubsetsUpTo) {
    for (unsigned mask = 1; mask < 1U << unsynced.size(); ++mask) {
      if (!offer(losing(unsynced, [&](auto&, auto each) { return (mask >> each & 1U) != 0; }))) {
        return;
      }
    }
    return;
  }
  std::mt19937_64 random(unsynced.back().tag);
  for (int sample = 0; sample < kSampledSubsets; ++sample) {
    const unsigned one_in = sample % 2 == 0 ? 2 : 5;
    if (!offer(losing(unsynced, [&](auto&, auto) { return random() % one_in == 0; }))) return;
  }
}

std::vector<std::uint64_t> page_cuts(std::uint64_t offset, std::uint64_t length) {
  const std::uint64_t first = kPageBytes - offset % kPageBytes;
  if (first >= length) return {};
  const std::uint64_t more = (length - 1 - first) / kPageBytes;
  std::vector<std::uint64_t> cuts{first, first + more / 2 * kPageBytes, first + more * kPageBytes};
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return cuts;
}

}  // namespace derail::props::crash
