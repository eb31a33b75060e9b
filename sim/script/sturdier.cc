#include "sim/script/sturdier.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace derail::sim {
namespace {

/// How many points of the same task are looked at, in each direction.
constexpr int kReach = 40;
constexpr std::size_t kMostTried = 12;

/// Calls that change nothing come and go most easily, and counting makes any address weaker.
int frailty(const Address& address) {
  constexpr std::array<std::string_view, 6> kLooks = {"stat", "list", kReaddir,
                                                      "open", "read", "fsync"};
  const int of_call = address.call.empty() || address.call == kReturn  ? 0
                      : address.call == kLock || address.call == kWake ? 6
                      : std::ranges::count(kLooks, address.call) > 0   ? 3
                                                                       : 1;
  return of_call + (address.nth == 1 ? 0 : address.nth == 2 ? 2 : 3);
}

std::vector<Address> sturdier_than(std::span<const Point> points, const Address& address,
                                   bool is_until) {
  const std::optional<std::size_t> own = find_point(points, address);
  if (!own || (address.call == kLand && !is_until)) return {};
  std::vector<std::tuple<int, int, Address>> ranked;
  const auto add = [&](Address other, int distance) {
    const int rank = frailty(other);
    if (rank < frailty(address)) ranked.emplace_back(rank, distance, std::move(other));
  };
  for (const int direction : {-1, 1}) {
    int distance = 0;
    for (auto index = static_cast<std::ptrdiff_t>(*own) + (direction > 0 ? 1 : 0);
         index >= 0 && index < std::ssize(points) && distance < kReach; index += direction) {
      const Point& point = points[index];
      if (point.task != points[*own].task || point.process != points[*own].process) continue;
      ++distance;
      if (!is_until && (point.call == kReturn || point.call == kLand)) continue;
      Address other = address_of(points, index);
      // The first point of an activity needs no more than the activity's name.
      const Address whole{other.task, other.during};
      if (!is_until && find_point(points, whole) == static_cast<std::size_t>(index)) other = whole;
      add(std::move(other), distance);
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) {
    return std::pair(std::get<0>(entry), std::get<1>(entry));
  });
  std::vector<Address> addresses;
  // The nearest on each side are the likeliest to do, so a few of each frailty are enough.
  int alike = 0;
  for (std::size_t i = 0; i < ranked.size() && addresses.size() < kMostTried; ++i) {
    alike = i > 0 && std::get<0>(ranked[i]) == std::get<0>(ranked[i - 1]) ? alike + 1 : 0;
    if (alike < 3) addresses.push_back(std::move(std::get<2>(ranked[i])));
  }
  return addresses;
}

}  // namespace

std::vector<Hold> sturdier_holds(std::span<const Point> points, const Hold& hold) {
  std::vector<Hold> holds;
  if (hold.until) {
    const std::vector<Address> untils = sturdier_than(points, *hold.until, /*is_until=*/true);
    const auto rest = std::ranges::find_if(untils, frailty);
    for (auto until = untils.begin(); until != rest; ++until)
      holds.push_back({hold.before, *until});
    if (frailty(*hold.until) > 0) holds.push_back({hold.before});
    for (auto until = rest; until != untils.end(); ++until) holds.push_back({hold.before, *until});
  }
  for (Address& before : sturdier_than(points, hold.before, /*is_until=*/false)) {
    holds.push_back({std::move(before), hold.until});
  }
  return holds;
}

}  // namespace derail::sim
