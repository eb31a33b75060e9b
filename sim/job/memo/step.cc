#include "sim/job/memo/step.h"

#include <ranges>
#include <tuple>
#include <type_traits>

namespace derail::sim::job {
namespace {

// A binding names all members of its type, so that a new one cannot be forgotten here.
auto members(FileEffect& all) {
  auto& [change, bytes, mode, modified_ns] = all;
  return std::tie(change, bytes, mode, modified_ns);
}
auto members(FileCall& all) {
  auto& [name, path, new_path, changes, reads, syncs_all, crosses, flags, touches, only_looks,
         stand_in] = all;
  return std::tie(name, path, new_path, changes, reads, syncs_all, crosses, flags, touches,
                  only_looks, stand_in);
}
auto members(RankNews& all) {
  auto& [files, notes, exit_status, has_read_clock] = all;
  return std::tie(files, notes, exit_status, has_read_clock);
}
auto members(RankChange& all) {
  auto& [rank, gates, news, dies_of_sigterm] = all;
  return std::tie(rank, gates, news, dies_of_sigterm);
}
auto members(StepOutput& all) {
  auto& [changes, result, effect] = all;
  return std::tie(changes, result, effect);
}

auto members(KnownStep& all) {
  auto& [key, conditions, output, state] = all;
  return std::tie(key, conditions, output, state);
}
auto members(StepConditions& all) { return std::tie(all.time, all.history); }
auto members(CallResult& all) { return std::tie(all.value, all.stack); }
auto members(FileUse& all) { return std::tie(all.kind, all.path); }
auto members(RefusedConnection& all) { return std::tie(all.text, all.error); }

template <typename T>
Json packed(T value) {
  Json parts = Json::array();
  if constexpr (std::is_same_v<T, Gate>) {
    Json request = std::move(value.message);
    if (const auto* file = value.template as<FileCall>()) request = {{"file", packed(*file)}};
    if (const auto* refused = value.template as<RefusedConnection>()) request = packed(*refused);
    return Json::array({value.thread, value.rank, value.is_main, std::move(request)});
  } else if constexpr (std::is_same_v<T, Note>) {
    return std::move(value.message);
  } else if constexpr (requires { members(value); }) {
    std::apply([&](auto&... each) { (parts.push_back(packed(std::move(each))), ...); },
               members(value));
  } else if constexpr (requires { value.has_value(); }) {
    if (value) parts.push_back(*value);
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    for (auto& each : value) parts.push_back(packed(std::move(each)));
  } else {
    return value;
  }
  return parts;
}

template <typename T>
void unpack(const Json& json, T& value) {
  if constexpr (std::is_same_v<T, Gate>) {
    const Json& request = json[3];
    if (request.is_string()) {
      value = std::get<Gate>(read_message(request));
    } else if (request.is_object()) {
      unpack(request["file"], value.request.template emplace<FileCall>());
    } else {
      unpack(request, value.request.template emplace<RefusedConnection>());
    }
    std::string().swap(value.message);
    value.thread = json[0];
    value.rank = json[1];
    value.is_main = json[2];
  } else if constexpr (std::is_same_v<T, Note>) {
    value = std::get<Note>(read_message(json));
    std::string().swap(value.message);
  } else if constexpr (requires { members(value); }) {
    auto part = json.begin();
    std::apply([&](auto&... each) { (unpack(*part++, each), ...); }, members(value));
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.empty()) json[0].get_to(value.emplace());
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    for (const Json& part : json) {
      typename T::value_type each;
      unpack(part, each);
      value.insert(value.end(), std::move(each));
    }
  } else {
    json.get_to(value);
  }
}

}  // namespace

std::string pack_steps(std::vector<KnownStep> steps) {
  std::string bytes;
  Json::to_cbor(packed(std::move(steps)), bytes);
  return bytes;
}

std::vector<KnownStep> unpack_steps(std::string_view bytes) {
  std::vector<KnownStep> steps;
  unpack(Json::from_cbor(bytes), steps);
  return steps;
}

}  // namespace derail::sim::job
