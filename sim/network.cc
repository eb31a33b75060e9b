#include "sim/network.h"

#include <fmt/format.h>

namespace derail::sim {
namespace {

bool fails_after_a_death(Scheduler& scheduler) {
  const auto drawn = static_cast<int>(scheduler.choices().pick(2, ChoiceKind::outcome));
  return scheduler.answer(Question::collective_fails, drawn) != 0;
}

}  // namespace

Network::Network(Scheduler& scheduler, int world_size, std::uint64_t group)
    : scheduler_(scheduler), group_(group), posted_(world_size) {}

std::uint64_t Network::link_of(const Round& round) const { return group_ << 32 | round.index; }

std::shared_ptr<Network::Round> Network::post(int rank, std::string signature,
                                              std::string payload) {
  const std::uint64_t index = posted_[rank]++;
  if (index - completed_ == open_.size()) {
    open_.push_back(std::make_shared<Round>(
        Round{index, signature, rank, std::vector<std::string>(world_size()), world_size()}));
  }
  const std::shared_ptr<Round> round = open_[index - completed_];
  if (round->signature != signature) {
    report_mismatch(fmt::format("collective {} is {} on rank {}, but {} on rank {}", index + 1,
                                round->signature, round->first_rank, signature, rank));
  }
  round->payloads[rank] = std::move(payload);
  scheduler_.record(EventKind::collective, std::move(signature), link_of(*round));
  if (--round->missing == 0) {
    for (const TaskId waiter : round->waiters) scheduler_.wake(waiter);
    open_.pop_front();
    ++completed_;
  }
  return round;
}

void Network::wait(Round& round) {
  while (round.missing > 0) {
    scheduler_.throw_if_killed();
    throw_if_abandoned(round);
    round.waiters.push_back(scheduler_.current_task());
    scheduler_.suspend("other ranks");
  }
  scheduler_.throw_if_killed();
  if (killed_rank_ && fails_after_a_death(scheduler_)) {
    throw PeerError(fmt::format("{}: rank {} died", round.signature, *killed_rank_));
  }
  scheduler_.record(EventKind::collective, "completes " + round.signature, link_of(round));
}

void Network::throw_if_abandoned(const Round& round) {
  if (!earliest_departure_ || posted_[earliest_departure_->rank] > round.index) return;
  const auto [rank, exit] = *earliest_departure_;
  // Once a rank has died, another may well catch the PeerError and end early.
  if (exit == Exit::returned && !killed_rank_) {
    report_mismatch(fmt::format("rank {} ended without calling {}", rank, round.signature));
  }
  throw PeerError(fmt::format("{}: rank {} is gone", round.signature, rank));
}

void Network::leave(int rank, Exit exit) {
  if (exit == Exit::killed) killed_rank_ = rank;
  if (!earliest_departure_ || posted_[rank] < posted_[earliest_departure_->rank]) {
    earliest_departure_ = {rank, exit};
    for (const auto& round : open_) {
      for (const TaskId waiter : round->waiters) scheduler_.wake(waiter);
    }
  }
}

void Network::report_mismatch(std::string_view what) {
  scheduler_.throw_if_killed();
  mismatch_ = fmt::format("{}{}", what, scheduler_.last_calls());
  scheduler_.kill_all();
  throw Killed();
}

std::vector<std::string> SimPeers::exchange(std::string_view purpose, std::string message) {
  network_.scheduler().enter({CallGroup::collective, "exchange", purpose});
  const auto round = network_.post(rank_, fmt::format("exchange({})", purpose), std::move(message));
  network_.wait(*round);
  return round->payloads;
}

}  // namespace derail::sim
