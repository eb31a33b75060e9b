#include "model/backends/shm/transport.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <limits>

namespace derail::shm {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Waking from a sleep takes about as long as this.
constexpr auto kSpin = 100us;
/// After each sleep with no news, a rank summons the neighbours that hold it up.
constexpr auto kFirstSleep = 4ms;
constexpr auto kLongestSleep = 64ms;
/// A try to change cores costs up to tens of microseconds.
constexpr auto kBetweenMoves = 10ms;
constexpr std::uint64_t kEveryCall = std::numeric_limits<std::uint64_t>::max();

}  // namespace

Transport::Transport(Neighbourhood neighbourhood, std::chrono::milliseconds timeout,
                     decltype(&count_runnable_threads) count_runnable)
    : own_(std::move(neighbourhood.own)), timeout_(timeout), count_runnable_(count_runnable) {
  own_->core() = -1;
  links_.reserve(neighbourhood.neighbours.size());
  for (Neighbour& neighbour : neighbourhood.neighbours) links_.emplace_back(std::move(neighbour));
  helper_ = std::thread([this] { help(); });
}

Transport::~Transport() {
  is_closing_ = true;
  own_->summons().ring();
  own_->news().ring();
  helper_.join();
}

bool Transport::reaches(int rank) const {
  return std::ranges::binary_search(links_, rank, {}, &Link::rank);
}

Link& Transport::link_to(int rank) {
  return *std::ranges::lower_bound(links_, rank, {}, &Link::rank);
}

std::unique_lock<std::mutex> Transport::take_over() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (lock) return lock;
  is_wanted_back_ = true;
  own_->news().ring();
  lock.lock();
  is_wanted_back_ = false;
  return lock;
}

void Transport::send(int rank, Message message) {
  const auto lock = take_over();
  Link& link = link_to(rank);
  link.queue_send(std::move(message));
  link.push();
}

void Transport::receive(int rank, Message message) {
  const auto lock = take_over();
  link_to(rank).queue_receive(std::move(message));
}

bool Transport::advance(std::uint64_t last_call) {
  bool moved = false;
  for (Link& link : links_) {
    moved |= link.push();
    moved |= link.pull(last_call);
  }
  return moved;
}

bool Transport::is_done_with(std::uint64_t last_call) const {
  return std::ranges::all_of(links_,
                             [&](const Link& link) { return link.is_done_with(last_call); });
}

void Transport::finish(std::uint64_t call) {
  const auto lock = take_over();
  while (!is_done_with(call)) await_progress(call, [&] { return advance(call); });
}

void Transport::finish_in_parts(std::uint64_t call,
                                std::span<const std::span<const char>> destinations,
                                const TakePart& take) {
  const auto lock = take_over();
  const std::size_t size = destinations.front().size();
  std::size_t offset = 0;
  std::vector<std::span<const char>> pieces(links_.size());
  const auto take_part = [&] {
    std::size_t count = size - offset;
    for (std::size_t index = 0; index < links_.size() && count > 0; ++index) {
      pieces[index] = links_[index].peek(call, destinations[index], offset);
      count = std::min(count, pieces[index].size());
    }
    if (count == 0) return false;
    for (std::span<const char>& piece : pieces) piece = piece.first(count);
    take(offset, pieces);
    offset += count;
    for (Link& link : links_) link.skip(call, offset);
    return true;
  };
  const std::function<bool()> step = [&] {
    const bool moved = advance(call - 1);
    return take_part() || moved;
  };
  while (offset < size || !is_done_with(call)) await_progress(call, step);
}

/// Returns once `step` has returned true.
void Transport::await_progress(std::uint64_t call, const std::function<bool()>& step) {
  if (step()) return;
  const Clock::time_point start = Clock::now();
  avoid_neighbours(start);
  while (Clock::now() - start < kSpin) {
    // There may be more ranks than cores.
    std::this_thread::yield();
    if (step()) return;
  }
  for (auto sleep = kFirstSleep;; sleep = std::min(2 * sleep, kLongestSleep)) {
    own_->news().arm();
    if (step()) return own_->news().disarm();
    own_->news().sleep(sleep);
    if (step()) return own_->news().disarm();
    chase_neighbours(call, Clock::now() - start > timeout_);
  }
}

/// Linux may wake a rank on the core of the one that woke it, and take tens of milliseconds to part
/// them, since both keep yielding. Meanwhile they take turns, though other cores are idle.
void Transport::avoid_neighbours(Clock::time_point now) {
  const int core = ::sched_getcpu();
  if (own_->core() != core) own_->core() = core;
  if (now < next_move_ || std::ranges::find(links_, core, &Link::core) == links_.end()) return;
  next_move_ = now + kBetweenMoves;
  const std::optional<std::size_t> runnable = count_runnable_();
  if (!runnable) return;
  std::vector<int> taken(links_.size());
  std::ranges::transform(links_, taken.begin(), &Link::core);
  // Or the neighbour, which runs as soon as this one leaves, would leave too.
  own_->core() = -1;
  move_to_free_core(taken, *runnable);
  own_->core() = ::sched_getcpu();
}

/// Summons those that hold `call` up, or throws if one never will come.
void Transport::chase_neighbours(std::uint64_t call, bool is_overdue) const {
  // One that does not read may itself be waiting for one that does not write, so those come first.
  for (const auto holds_up : {&Link::lacks_bytes, &Link::lacks_room}) {
    for (const Link& link : links_) {
      if (link.is_in_another_call()) throw NeighbourLost(link.rank(), "it is in another call");
      // In this order, since it may have written all that it had to just before it left.
      const bool has_left = link.has_hung_up();
      if (!(link.*holds_up)(call)) continue;
      if (has_left) throw NeighbourLost(link.rank(), "it has ended, or left the group");
      if (is_overdue) {
        throw NeighbourLost(link.rank(), fmt::format("Timed out waiting {}ms", timeout_.count()));
      }
      link.summon();
    }
  }
}

void Transport::help() {
  for (;;) {
    own_->summons().arm();
    if (is_closing_) return;
    if (!own_->summons().sleep(1h)) continue;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    const auto is_needed = [&] {
      return !is_wanted_back_ && !is_closing_ && !is_done_with(kEveryCall);
    };
    while (lock && is_needed()) {
      if (advance(kEveryCall)) continue;
      own_->news().arm();
      if (is_needed() && !advance(kEveryCall) && !own_->news().sleep(kFirstSleep)) break;
    }
  }
}

}  // namespace derail::shm
