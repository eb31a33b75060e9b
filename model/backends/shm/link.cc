#include "model/backends/shm/link.h"

#include <poll.h>

#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace derail::shm {
namespace {

/// Small enough that both sides work at once, and large enough to hide the cost of telling.
constexpr std::size_t kPieceBytes = 64 << 10;
/// A message this large will have left the cache before it is used.
constexpr std::size_t kUncachedBytes = 4 << 20;

/// The line before each message.
struct Label {
  std::uint64_t tag = 0;
  std::uint64_t size_bytes = 0;

  bool operator==(const Label&) const = default;
};

}  // namespace

void copy_past_cache(char* to, const char* from, std::size_t count) {
#ifdef __SSE2__
  constexpr std::size_t kVector = sizeof(__m128i);
  const std::size_t head = std::min(count, -reinterpret_cast<std::uintptr_t>(to) % kLineBytes);
  std::memcpy(to, from, head);
  for (to += head, from += head, count -= head; count >= kLineBytes; count -= kLineBytes) {
#pragma GCC unroll 4
    for (std::size_t at = 0; at < kLineBytes; at += kVector, to += kVector, from += kVector) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to, from, count);
}

bool Link::push() {
  if (sends_.empty()) return false;
  const std::span<char> room = neighbour_.outbound.room();
  if (room.empty()) return false;
  Transfer& send = sends_.front();
  std::size_t used = 0;
  if (!std::exchange(send.has_begun, true)) {
    const Label label{send.message.tag, send.message.bytes.size()};
    std::memcpy(room.data(), &label, sizeof label);
    used = kLineBytes;
  }
  const std::size_t count = std::min({send.rest().size(), room.size() - used, kPieceBytes});
  std::copy_n(send.rest().data(), count, room.data() + used);
  neighbour_.outbound.publish(used + count);
  neighbour_.segment->news().ring();
  send.moved += count;
  if (send.rest().empty()) sends_.pop_front();
  return true;
}

/// The next piece of the oldest receive, in the ring.
std::span<const char> Link::arrived() {
  Transfer& receive = receives_.front();
  std::span<const char> filled = neighbour_.inbound.filled();
  if (!receive.has_begun && !filled.empty()) {
    Label label;
    std::memcpy(&label, filled.data(), sizeof label);
    is_in_another_call_ = label != Label{receive.message.tag, receive.message.bytes.size()};
    if (is_in_another_call_) return {};
    receive.has_begun = true;
    neighbour_.inbound.release(kLineBytes);
    filled = neighbour_.inbound.filled();
  }
  return filled.first(std::min({filled.size(), receive.rest().size(), kPieceBytes}));
}

void Link::consume(std::size_t count) {
  neighbour_.inbound.release(count);
  neighbour_.segment->news().ring();
  receives_.front().moved += count;
  if (receives_.front().rest().empty()) receives_.pop_front();
}

bool Link::pull(std::uint64_t last_call) {
  if (!has_any(receives_, last_call)) return false;
  const std::span<const char> piece = arrived();
  if (piece.empty()) return false;
  const Transfer& receive = receives_.front();
  if (receive.message.bytes.size() >= kUncachedBytes) {
    copy_past_cache(receive.rest().data(), piece.data(), piece.size());
  } else {
    std::ranges::copy(piece, receive.rest().data());
  }
  consume(piece.size());
  return true;
}

std::span<const char> Link::peek(std::uint64_t call, std::span<const char> destination,
                                 std::size_t offset) {
  if (!has_any(receives_, call)) return destination.subspan(offset);
  const Transfer& receive = receives_.front();
  if (receive.message.call < call) return {};
  return offset < receive.moved ? destination.first(receive.moved).subspan(offset) : arrived();
}

void Link::skip(std::uint64_t call, std::size_t end) {
  if (has_any(receives_, call) && end > receives_.front().moved) {
    consume(end - receives_.front().moved);
  }
}

bool Link::is_done_with(std::uint64_t last_call) const {
  return !has_any(sends_, last_call) && !has_any(receives_, last_call);
}

bool Link::lacks_bytes(std::uint64_t last_call) const {
  return has_any(receives_, last_call) && neighbour_.inbound.filled().empty();
}

bool Link::lacks_room(std::uint64_t last_call) const {
  return has_any(sends_, last_call) && neighbour_.outbound.room().empty();
}

bool Link::has_hung_up() const {
  pollfd lifeline{neighbour_.lifeline.get(), POLLIN};
  return ::poll(&lifeline, 1, 0) > 0;
}

}  // namespace derail::shm
