#pragma once

// Collectives, whose bytes are only moved here.

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sim/job/place.h"

namespace derail::sim::job {

struct Post {
  /// Ranks that must make the same calls in the same order.
  std::string channel;
  std::vector<int> members;
  std::string operation;
  /// What else must be the same on every member, such as sizes.
  std::string signature;
  /// Shared, since it may be as large as the model.
  std::shared_ptr<const std::string> payload;
  /// Of an all_to_all, by member: what it sends there, and what it expects from there.
  std::vector<std::string> sends, receives;
  CodePlace place;
};

/// One rank's part in one collective.
struct Ticket {
  int rank = 0;
  std::int64_t number = 0;

  auto operator<=>(const Ticket&) const = default;
};

class Exchange {
 public:
  /// Returns a report if another member made a different call at this point.
  std::optional<std::string> post(Ticket ticket, Post post);
  /// The members that have not yet posted.
  std::vector<int> missing(Ticket ticket) const;
  bool is_complete(Ticket ticket) const;
  /// Whether its members have made different calls.
  bool is_mismatched(Ticket ticket) const { return collectives_.at(link_of(ticket)).is_mismatched; }
  const Post& post_of(Ticket ticket) const;
  /// The same for all members of a collective, and never 0.
  std::uint64_t link_of(Ticket ticket) const { return tickets_.at(ticket); }
  /// Every member's payload, each after its size in 8 bytes. None may be missing.
  std::string collect(Ticket ticket);

 private:
  struct Collective {
    std::map<int, Post> posts;
    std::size_t collected = 0;
    bool is_mismatched = false;
  };
  struct Channel {
    std::vector<std::uint64_t> links;
    std::map<int, std::size_t> posted;
  };

  std::map<std::pair<std::string, std::vector<int>>, Channel> channels_;
  std::map<std::uint64_t, Collective> collectives_;
  std::map<Ticket, std::uint64_t> tickets_;
  std::uint64_t last_link_ = 0;
};

}  // namespace derail::sim::job
