#include "sim/storage/connection.h"

#include <algorithm>
#include <array>
#include <utility>

#include "model/env/hash.h"
#include "model/text/words.h"

namespace derail::sim {
namespace {

constexpr std::int64_t kSecondNs = 1'000'000'000;
constexpr std::int64_t kEpochNs = 1'700'000'000 * kSecondNs;
constexpr std::array<std::int64_t, 5> kClockErrorsSeconds{0, 2, -2, 3600, -3600};

}  // namespace

void ObservedDisk::announce(const StorageCall& call) const {
  if (on_call_) on_call_(call);
}

void ObservedDisk::announce(const Change& change) const {
  if (on_change_) on_change_(change);
}

std::int64_t ObservedDisk::clock_ns(int client) {
  const auto [found, is_new] = clocks_.try_emplace(client);
  Clock& clock = found->second;
  if (is_new) {
    const std::int64_t drawn =
        kClockErrorsSeconds[scheduler_.choices().pick(kClockErrorsSeconds.size())];
    clock.offset_ns = scheduler_.answer(Question::clock_offset_seconds, drawn) * kSecondNs;
    if (scheduler_.happens(Question::clock_is_coarse, 3)) clock.resolution_ns = kSecondNs;
  }
  // Calls take no virtual time, so the count of readings keeps a fine clock moving.
  const std::int64_t time_ns = kEpochNs + scheduler_.now().count() + ++readings_ + clock.offset_ns;
  return time_ns - time_ns % clock.resolution_ns;
}

std::uint64_t Connection::pick(Question question, std::uint64_t bound) const {
  const auto plain = static_cast<std::uint64_t>(info_of(question).plain);
  if (!simulated() || bound <= plain + 1) return plain;
  Scheduler& scheduler = disk_->scheduler();
  const auto drawn = static_cast<std::int64_t>(plain + scheduler.choices().pick(bound - plain));
  return std::min<std::uint64_t>(scheduler.answer(question, drawn), bound - 1);
}

std::int64_t Connection::pick(Question question, std::span<const std::int64_t> usual) const {
  if (!simulated()) return usual.front();
  Scheduler& scheduler = disk_->scheduler();
  return scheduler.answer(question, usual[scheduler.choices().pick(usual.size())]);
}

void Connection::announce(ChangeKind kind, std::string_view path, std::string_view new_path) const {
  if (simulated()) disk_->announce(Change{kind, path, new_path, disk_->scheduler().caller()});
}

void Connection::touch_name(std::uint64_t directory, std::string_view name, Access access) const {
  if (is_directed()) touch(Shared::name, hash_bytes(name, directory), access);
}

void Connection::shuffle(std::vector<Entry>& entries) const {
  if (entries.size() < 2) return;
  // One choice seeds the whole order, which keeps recordings short.
  std::uint64_t state = pick(Question::listing_order, 256);
  if (state == 0) return;
  for (std::size_t left = entries.size(); left > 1; --left) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    std::swap(entries[left - 1], entries[(state >> 33) % left]);
  }
}

class Request::Waiting {
 public:
  explicit Waiting(Connection& connection) : calls_(connection.calls_in_progress_) { ++calls_; }
  Waiting(const Waiting&) = delete;
  ~Waiting() { --calls_; }

 private:
  int& calls_;
};

Request::Request(Connection& connection, std::string_view name, std::string_view path,
                 EffectSet effects)
    : connection_(connection), name_(name), path_(path) {
  if (!connection.simulated()) return;
  Scheduler& scheduler = connection.disk().scheduler();
  scheduler.throw_if_killed();
  connection.disk().announce(
      StorageCall{name, path, scheduler.caller(), connection.calls_in_progress_ > 0});
  const Waiting waiting(connection);
  effect_ = scheduler.enter({CallGroup::storage, name, path, effects});
}

void Request::pause(std::string_view name) const {
  if (!connection_.simulated()) return;
  const Waiting waiting(connection_);
  connection_.disk().scheduler().pause_in_call(name, path_);
}

std::optional<StorageCode> Request::refusal() const {
  if (suffers(Effect::eio)) return StorageCode::io;
  if (suffers(Effect::enospc)) return StorageCode::no_space;
  if (suffers(Effect::estale)) return StorageCode::stale;
  if (suffers(Effect::slow_down)) return StorageCode::busy;
  if (suffers(Effect::timeout)) return StorageCode::timed_out;
  return std::nullopt;
}

void Request::fail_if_refused() const {
  if (const auto code = refusal()) fail(*code);
}

void Request::fail(StorageCode code) const {
  StorageError error(code, name_, path_);
  if (connection_.simulated()) connection_.disk().scheduler().record(EventKind::call, error.what());
  throw std::move(error);
}

void Request::done(std::string_view result) const {
  if (!connection_.simulated()) return;
  std::string text;
  text.reserve(name_.size() + path_.size() + result.size() + 3);
  text.append(name_).append(" ").append(path_);
  if (!result.empty()) text.append(": ").append(result);
  connection_.disk().scheduler().record(EventKind::call, std::move(text));
}

void Request::done_with_bytes(std::uint64_t count) const {
  if (connection_.simulated()) done(counted(count, "byte"));
}

}  // namespace derail::sim
