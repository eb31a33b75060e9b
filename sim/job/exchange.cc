#include "sim/job/exchange.h"

#include <fmt/format.h>

#include <algorithm>

namespace derail::sim::job {
namespace {

bool is_same_call(const Post& a, const Post& b) {
  const bool paired = a.operation == "send" || a.operation == "recv";
  return (paired || a.operation == b.operation) && a.signature == b.signature;
}

std::string describe_call(int rank, const Post& post) {
  return fmt::format("rank {} calls {}({})   {}", rank, post.operation, post.signature,
                     post.place.line);
}

/// Nothing if what `sender` sends to `receiver` is what that expects.
std::optional<std::string> describe_misfit(const std::map<int, Post>& posts, int sender,
                                           int receiver) {
  const Post& from = posts.at(sender);
  const Post& to = posts.at(receiver);
  const auto index = [&](int rank) {
    return std::ranges::find(from.members, rank) - from.members.begin();
  };
  if (from.sends.empty()) return std::nullopt;
  const std::string& sent = from.sends.at(index(receiver));
  const std::string& expected = to.receives.at(index(sender));
  if (sent == expected) return std::nullopt;
  return fmt::format("rank {} calls {}({} to rank {})   {}\nrank {} calls {}({} from rank {})   {}",
                     sender, from.operation, sent, receiver, from.place.line, receiver,
                     to.operation, expected, sender, to.place.line);
}

/// Between the post of `rank` and any other.
std::optional<std::string> describe_mismatch(const std::map<int, Post>& posts, int rank) {
  const Post& own = posts.at(rank);
  for (const auto& [other, post] : posts) {
    if (!is_same_call(post, own))
      return describe_call(other, post) + '\n' + describe_call(rank, own);
    if (own.sends.empty()) continue;
    if (auto misfit = describe_misfit(posts, other, rank)) return misfit;
    if (auto misfit = describe_misfit(posts, rank, other)) return misfit;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> Exchange::post(Ticket ticket, Post post) {
  Channel& channel = channels_[{post.channel, post.members}];
  const std::size_t turn = channel.posted[ticket.rank]++;
  if (turn == channel.links.size()) channel.links.push_back(++last_link_);
  Collective& collective = collectives_[tickets_[ticket] = channel.links[turn]];
  collective.posts[ticket.rank] = std::move(post);
  const std::optional<std::string> mismatch = describe_mismatch(collective.posts, ticket.rank);
  if (!mismatch) return std::nullopt;
  collective.is_mismatched = true;
  return fmt::format("as collective {} of their group,\n{}", turn + 1, *mismatch);
}

const Post& Exchange::post_of(Ticket ticket) const {
  return collectives_.at(link_of(ticket)).posts.at(ticket.rank);
}

std::vector<int> Exchange::missing(Ticket ticket) const {
  const std::map<int, Post>& posts = collectives_.at(link_of(ticket)).posts;
  std::vector<int> members = post_of(ticket).members;
  std::erase_if(members, [&](int member) { return posts.contains(member); });
  return members;
}

bool Exchange::is_complete(Ticket ticket) const {
  const std::map<int, Post>& posts = collectives_.at(link_of(ticket)).posts;
  return posts.size() == posts.begin()->second.members.size();
}

std::string Exchange::collect(Ticket ticket) {
  Collective& collective = collectives_.at(link_of(ticket));
  std::size_t total = 0;
  for (const auto& [rank, post] : collective.posts) total += sizeof total + post.payload->size();
  std::string bytes;
  bytes.reserve(total);
  for (const int member : post_of(ticket).members) {
    const std::string& payload = *collective.posts.at(member).payload;
    const std::uint64_t size = payload.size();
    bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(payload);
  }
  if (++collective.collected == collective.posts.size()) collectives_.erase(link_of(ticket));
  tickets_.erase(ticket);
  return bytes;
}

}  // namespace derail::sim::job
