#include "model/backends/shm/segment.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <tuple>

namespace derail::shm {
namespace {

/// Rings are quick only while they stay in the cache, so all of a rank's share this much.
constexpr std::size_t kBytesOfAllRings = 2 << 20;
constexpr std::size_t kLargestRingBytes = 1 << 20;
constexpr std::size_t kSmallestRingBytes = 64 << 10;

std::size_t ring_bytes(std::size_t ring_count) {
  return std::clamp(std::bit_floor(kBytesOfAllRings / ring_count), kSmallestRingBytes,
                    kLargestRingBytes);
}

/// A page fault costs more than a whole small call, and a ring reaches a new page every few calls.
void fault_in(std::span<const volatile char> bytes) {
  const auto page_bytes = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  for (std::size_t at = 0; at < bytes.size(); at += page_bytes) std::ignore = char{bytes[at]};
  std::ignore = char{bytes.back()};
}

}  // namespace

bool Bell::sleep(std::chrono::milliseconds limit) {
  const timespec span{limit.count() / 1000, limit.count() % 1000 * 1'000'000};
  return ::syscall(SYS_futex, &armed_, FUTEX_WAIT, 1, &span) == 0 || errno == EAGAIN;
}

void Bell::ring() {
  if (armed_ != 0 && armed_.exchange(0) != 0) ::syscall(SYS_futex, &armed_, FUTEX_WAKE, 1);
}

/// The rings follow, each after its positions. A new file is all zeros, which suits them.
struct Segment::Header {
  std::uint64_t ring_bytes;
  std::atomic<int> core;
  Bell news;
  Bell summons;
};

Descriptor Segment::create(std::size_t ring_count) {
  const std::uint64_t each = ring_bytes(ring_count);
  const std::size_t size = sizeof(Header) + ring_count * (sizeof(Ring::Positions) + each);
  // Going past this limit would end the process by a signal.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < size) {
    return Descriptor();
  }
  Descriptor file(::memfd_create("derail", MFD_CLOEXEC));
  const bool is_ready = ::fchmod(file.get(), S_IRUSR | S_IWUSR) == 0 &&
                        ::ftruncate(file.get(), static_cast<off_t>(size)) == 0 &&
                        ::pwrite(file.get(), &each, sizeof each, 0) == sizeof each;
  return is_ready ? std::move(file) : Descriptor();
}

std::unique_ptr<Segment> Segment::map(const Descriptor& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) return nullptr;
  const auto size = static_cast<std::size_t>(status.st_size);
  void* memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  return std::unique_ptr<Segment>(new Segment({static_cast<char*>(memory), size}));
}

Segment::~Segment() { ::munmap(memory_.data(), memory_.size()); }

Segment::Header& Segment::header() const { return *reinterpret_cast<Header*>(memory_.data()); }
Bell& Segment::news() const { return header().news; }
Bell& Segment::summons() const { return header().summons; }
std::atomic<int>& Segment::core() const { return header().core; }

Ring Segment::ring(std::size_t index) const {
  const std::size_t stride = sizeof(Ring::Positions) + header().ring_bytes;
  const std::span<char> own = memory_.subspan(sizeof(Header) + index * stride, stride);
  fault_in(own);
  return {*reinterpret_cast<Ring::Positions*>(own.data()), own.subspan(sizeof(Ring::Positions))};
}

}  // namespace derail::shm
