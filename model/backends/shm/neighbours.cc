#include "model/backends/shm/neighbours.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <map>
#include <string>

#include "model/backends/local.h"
#include "model/env/hash.h"

namespace derail::shm {
namespace {

/// What comes with a segment.
struct Introduction {
  int rank = 0;
  /// The one that the receiver may write to.
  int ring = 0;
};

/// A message with room for one descriptor.
class Letter {
 public:
  explicit Letter(Introduction& introduction) : body_{&introduction, sizeof introduction} {}
  Letter(const Letter&) = delete;

  bool send(const Descriptor& socket, const Descriptor& file) {
    cmsghdr* enclosure = CMSG_FIRSTHDR(&message_);
    enclosure->cmsg_len = CMSG_LEN(sizeof(int));
    enclosure->cmsg_level = SOL_SOCKET;
    enclosure->cmsg_type = SCM_RIGHTS;
    const int number = file.get();
    std::memcpy(CMSG_DATA(enclosure), &number, sizeof number);
    return ::sendmsg(socket.get(), &message_, MSG_NOSIGNAL) > 0;
  }

  Descriptor receive(const Descriptor& socket) {
    int number = -1;
    if (::recvmsg(socket.get(), &message_, MSG_CMSG_CLOEXEC) == sizeof(Introduction)) {
      const cmsghdr* enclosure = CMSG_FIRSTHDR(&message_);
      if (enclosure != nullptr) std::memcpy(&number, CMSG_DATA(enclosure), sizeof number);
    }
    return Descriptor(number);
  }

 private:
  iovec body_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr message_{.msg_iov = &body_,
                  .msg_iovlen = 1,
                  .msg_control = control_.data(),
                  .msg_controllen = control_.size()};
};

/// No call on it waits: the exchanges between the steps say when there is something to take.
Descriptor unix_socket() {
  return Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

/// Calls bind or connect. The name is abstract, so it is in no file system and ends with its
/// socket.
template <typename Call>
bool at_name(Call call, const Descriptor& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)) == 0;
}

/// Any user can connect to an abstract name, or take one.
bool is_same_user(const Descriptor& socket) {
  ucred other{};
  socklen_t size = sizeof other;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
         other.uid == ::geteuid();
}

struct Visit {
  Descriptor socket;
  int ring = 0;
  std::unique_ptr<Segment> segment;
};

/// Hands a new segment to each rank that answers at its name. Returns those, by rank.
std::map<int, Visit> hand_out(int rank, const std::vector<std::string>& names,
                              std::unique_ptr<Segment>& own) {
  std::map<int, Visit> made;
  for (int peer = 0; peer < std::ssize(names); ++peer) {
    if (peer == rank || names[peer].empty()) continue;
    Descriptor socket = unix_socket();
    if (!at_name(::connect, socket, names[peer]) || !is_same_user(socket)) continue;
    made.emplace(peer, Visit{std::move(socket), static_cast<int>(made.size())});
  }
  if (made.empty()) return {};
  const Descriptor file = Segment::create(made.size());
  own = Segment::map(file);
  std::erase_if(made, [&](const auto& visit) {
    Introduction introduction{rank, visit.second.ring};
    return !own || !Letter(introduction).send(visit.second.socket, file);
  });
  return made;
}

/// The segments that have been handed to this rank, by the rank that owns each.
std::map<int, Visit> take_in(const Descriptor& listener) {
  std::map<int, Visit> had;
  for (;;) {
    Descriptor socket(::accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (socket.get() < 0) return had;
    if (!is_same_user(socket)) continue;
    Introduction introduction;
    if (auto segment = Segment::map(Letter(introduction).receive(socket))) {
      had.emplace(introduction.rank,
                  Visit{std::move(socket), introduction.ring, std::move(segment)});
    }
  }
}

}  // namespace

Neighbourhood meet_neighbours(Peers& peers, bool willing) {
  const Descriptor listener = willing ? unix_socket() : Descriptor();
  const std::string name = "derail-" + to_hex(thread_tasks().unique_id());
  const bool listens = at_name(::bind, listener, name) && ::listen(listener.get(), SOMAXCONN) == 0;
  const std::vector<std::string> names = peers.exchange("finding neighbours", listens ? name : "");

  Neighbourhood found;
  std::map<int, Visit> made;
  if (listens) made = hand_out(peers.rank(), names, found.own);
  peers.exchange("segments handed out", "");
  std::map<int, Visit> had = take_in(listener);

  // A pair counts only if each has mapped the other's segment.
  const auto mention = [](int rank) { return fmt::format("({})", rank); };
  std::string mapped;
  for (const auto& [rank, visit] : had) mapped += mention(rank);
  const std::vector<std::string> reports = peers.exchange("segments mapped", mapped);
  for (auto& [rank, ours] : made) {
    const auto theirs = had.find(rank);
    if (theirs == had.end() || reports[rank].find(mention(peers.rank())) == std::string::npos) {
      continue;
    }
    const Ring outbound = theirs->second.segment->ring(theirs->second.ring);
    found.neighbours.push_back({rank, std::move(theirs->second.segment), found.own->ring(ours.ring),
                                outbound, std::move(theirs->second.socket),
                                std::move(ours.socket)});
  }
  return found;
}

}  // namespace derail::shm
