#include "model/backends/c10d/wire.h"

#include <ATen/ops/from_blob.h>
#include <fmt/format.h>

#include <limits>

#include "model/env/hash.h"

namespace derail {
namespace {

int gloo_tag(const WireCall& call) {
  return static_cast<int>(call.tag & std::numeric_limits<int>::max());
}

std::span<char> bytes_in(const at::Tensor& tensor, std::int64_t first, std::int64_t count) {
  return {static_cast<char*>(tensor.data_ptr()) + first * tensor.itemsize(),
          count * tensor.itemsize()};
}

shm::Message message_of(const WireCall& call, const at::Tensor& tensor, std::int64_t first,
                        std::int64_t count) {
  return {call.number, call.tag, bytes_in(tensor, first, count),
          std::make_shared<c10::Storage>(tensor.storage())};
}

}  // namespace

Wire::Wire(const Rendezvous& rendezvous)
    : rank_(rendezvous.rank), world_size_(rendezvous.world_size), timeout_(rendezvous.timeout) {
  if (world_size_ > 1) gloo_.emplace(rendezvous);
}

void Wire::add_neighbours(shm::Neighbourhood neighbourhood) {
  if (!neighbourhood.neighbours.empty()) shared_memory_.emplace(std::move(neighbourhood), timeout_);
}

bool Wire::all_are_neighbours() const {
  return shared_memory_ && std::cmp_equal(shared_memory_->neighbour_count(), world_size_ - 1);
}

template <class Action>
void Wire::on_gloo(const WireCall& call, int peer, const Action& action) {
  throw_if_failed();
  try {
    action();
  } catch (const std::exception& error) {  // Gloo's exceptions have no narrower public base.
    fail(call, peer, cause_of(error));
  }
}

template <class Action>
void Wire::on_shared_memory(const WireCall& call, const Action& action) {
  throw_if_failed();
  try {
    action();
  } catch (const shm::NeighbourLost& lost) {
    fail(call, lost.rank, lost.what());
  }
}

WireCall Wire::begin(std::string_view purpose, std::string_view shape) {
  throw_if_failed();
  for (WireCall& call : std::exchange(abandoned_, {})) finish(call);
  ++calls_;
  return {std::string(purpose), calls_, hash_bytes(shape, calls_)};
}

void Wire::send(WireCall& call, const at::Tensor& tensor, std::int64_t first, std::int64_t count,
                int peer) {
  if (count == 0) return;
  if (is_neighbour(peer)) return shared_memory_->send(peer, message_of(call, tensor, first, count));
  on_gloo(call, peer, [&] {
    call.gloo_transfers_by_peer.emplace_back(
        peer, gloo_->send(tensor.narrow(0, first, count), peer, gloo_tag(call)));
  });
}

void Wire::receive(WireCall& call, const at::Tensor& tensor, std::int64_t first, std::int64_t count,
                   int peer) {
  if (count == 0) return;
  if (is_neighbour(peer)) {
    return shared_memory_->receive(peer, message_of(call, tensor, first, count));
  }
  on_gloo(call, peer, [&] {
    call.gloo_transfers_by_peer.emplace_back(
        peer, gloo_->receive(tensor.narrow(0, first, count), peer, gloo_tag(call)));
  });
}

void Wire::finish(WireCall& call) {
  if (call.is_finished) return;
  throw_if_failed();
  // Neighbours first, since Gloo has a thread that goes on meanwhile.
  if (shared_memory_) on_shared_memory(call, [&] { shared_memory_->finish(call.number); });
  for (const auto& [peer, wait] : call.gloo_transfers_by_peer) on_gloo(call, peer, wait);
  call.gloo_transfers_by_peer.clear();
  call.is_finished = true;
}

void Wire::finish_in_parts(WireCall& call, const at::Tensor& received, const at::Tensor& sent,
                           const Work::TakePart& take) {
  const std::int64_t size = sent.numel() / world_size_;
  std::vector<std::span<const char>> destinations;
  for (int peer = 0; peer < world_size_; ++peer) {
    if (peer != rank_) destinations.emplace_back(bytes_in(received, peer * size, size));
  }
  const char* own = bytes_in(sent, rank_ * size, size).data();
  std::vector<at::Tensor> pieces(world_size_);
  const auto take_bytes = [&](std::size_t offset, std::span<const std::span<const char>> theirs) {
    const auto count = static_cast<std::int64_t>(theirs.front().size() / sent.itemsize());
    for (int rank = 0; rank < world_size_; ++rank) {
      const char* bytes = rank == rank_ ? own + offset : theirs[rank - (rank > rank_)].data();
      pieces[rank] = at::from_blob(const_cast<char*>(bytes), {count}, sent.options());
    }
    take(static_cast<std::int64_t>(offset / sent.itemsize()), pieces);
  };
  on_shared_memory(call,
                   [&] { shared_memory_->finish_in_parts(call.number, destinations, take_bytes); });
  call.is_finished = true;
}

void Wire::throw_if_failed() const {
  if (failure_) throw PeerError(*failure_);
}

void Wire::fail(const WireCall& call, int peer, std::string_view cause) {
  failure_ = fmt::format("rank {} lost rank {} in \"{}\": {}. Look at that rank's output.", rank_,
                         peer, call.purpose, cause);
  // Neighbours then learn of it at once, and nothing more is written to the caller's tensors.
  shared_memory_.reset();
  throw PeerError(*failure_);
}

}  // namespace derail
