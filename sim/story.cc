#include "sim/story.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/text/words.h"

namespace derail::sim {
namespace {

constexpr std::size_t kLongestLine = 400;

struct Line {
  std::string lane;
  std::string text;
  int times = 1;
};

/// Whether `event` says how the call ended that `line` began.
bool is_end_of(const Line& line, const Event& event) {
  constexpr std::string_view kBegins = "begins";
  return line.lane == event.lane && line.text.ends_with(kBegins) &&
         !event.text.ends_with(kBegins) &&
         event.text.starts_with(line.text.substr(0, line.text.size() - kBegins.size()));
}

void add_line(std::vector<Line>& lines, const Event& event) {
  if (!lines.empty() && is_end_of(lines.back(), event)) lines.pop_back();
  if (!lines.empty() && lines.back().text == event.text) {
    Line& last = lines.back();
    if (last.lane == event.lane) {
      ++last.times;
      return;
    }
    if (last.lane.starts_with("rank") && event.lane.starts_with("rank")) {
      last.lane = "ranks";
      return;
    }
  }
  lines.push_back({event.lane, event.text});
}

}  // namespace

std::vector<std::string> tell_story(std::span<const Event> events) {
  const auto violation = std::ranges::find(events, EventKind::violation, &Event::kind);
  std::vector<Line> lines;
  std::size_t lane_width = 0;
  for (const Event& event : std::span(events.begin(), violation)) {
    if (event.kind != EventKind::milestone && event.kind != EventKind::fault) continue;
    add_line(lines, event);
    lane_width = std::max(lane_width, event.lane.size());
  }
  const std::size_t number_width = std::to_string(lines.size()).size();
  std::vector<std::string> story;
  for (const Line& line : lines) {
    story.push_back(
        fmt::format("{:>{}}  {}{}{}", story.size() + 1, number_width,
                    line.lane.empty() ? "" : fmt::format("{:<{}}   ", line.lane, lane_width),
                    shortened(line.text, kLongestLine),
                    line.times > 1 ? fmt::format(" ({} times)", line.times) : ""));
  }
  if (violation == events.end()) return story;
  for (std::string_view rest = violation->text; !rest.empty();) {
    const std::size_t end = std::min(rest.find('\n'), rest.size());
    story.push_back(shortened(rest.substr(0, end), kLongestLine));
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
  return story;
}

}  // namespace derail::sim
