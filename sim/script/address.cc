#include "sim/script/address.h"

#include <algorithm>
#include <tuple>

namespace derail::sim {
namespace {

/// What is left of a path without its random ids, each with the number before it:
/// "run/save-2-00ff00ff00ff00ff/rank-0" gives "run/save" and "rank-0".
std::vector<std::string> lasting_parts(std::string_view path) {
  constexpr std::size_t kIdDigits = 16;
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::vector<std::string> parts;
  const auto add = [&](std::string_view part) {
    part.remove_prefix(std::min(part.find_first_not_of("/ "), part.size()));
    if (!part.empty()) parts.emplace_back(part);
  };
  // A batch is named "KEY and 3 more".
  if (path.ends_with(" more")) path = path.substr(0, path.rfind(" and "));
  for (std::size_t at = 0; at < path.size();) {
    const std::size_t end = std::min(path.find_first_not_of(kHexDigits, at), path.size());
    if (end - at < kIdDigits) {
      at = end + 1;
      continue;
    }
    const std::string_view before = path.substr(0, at);
    const bool is_numbered = before.size() > 1 && before.ends_with('-');
    add(is_numbered ? before.substr(0, before.rfind('-', at - 2)) : before);
    path.remove_prefix(end);
    at = 0;
  }
  add(path);
  return parts;
}

std::int64_t count_matches(std::span<const Point> points, const Address& address) {
  return std::ranges::count_if(points,
                               [&](const Point& point) { return point.is_matched_by(address); });
}

}  // namespace

bool Address::matches(const Call& made, const Caller& caller) const {
  if (!made.is_named(call)) return false;
  if (call.empty() && (made.name == kLand || made.name == kReturn)) return false;
  return (task.empty() || caller.is_task(task)) && caller.is_doing(during) &&
         made.path.find(path) != std::string_view::npos;
}

Point::Point(const Call& made, const Caller& caller)
    : process(caller.process),
      task(caller.task),
      activity(caller.activity),
      call(made.name),
      path(made.path),
      group(made.group) {}

bool Point::is_matched_by(const Address& address) const {
  return address.matches({group, call, path}, {process, task, activity});
}

Address address_of(std::span<const Point> points, std::size_t index) {
  const Point& point = points[index];
  Address address{point.task, point.activity, point.call};
  const bool has_namesake = std::ranges::any_of(points, [&](const Point& other) {
    return other.task == point.task && other.process != point.process;
  });
  if (has_namesake) address.task += " of " + point.process;

  const auto vagueness = [&](const Address& candidate) {
    return std::tuple(candidate.nth, count_matches(points, candidate), -std::ssize(candidate.path));
  };
  address.nth = count_matches(points.first(index + 1), address);
  for (std::string& part : lasting_parts(point.path)) {
    Address other = address;
    other.path = std::move(part);
    other.nth = count_matches(points.first(index + 1), other);
    if (vagueness(other) < vagueness(address)) address = std::move(other);
  }
  return address;
}

std::optional<std::size_t> find_point(std::span<const Point> points, const Address& address) {
  std::int64_t matches = 0;
  for (std::size_t index = 0; index < points.size(); ++index) {
    if (points[index].is_matched_by(address) && ++matches == address.nth) return index;
  }
  return std::nullopt;
}

}  // namespace derail::sim
