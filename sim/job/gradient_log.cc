#include "sim/job/gradient_log.h"

#include <algorithm>

namespace derail::sim::job {
namespace {

Backward read_backward(const Json& fields, std::string_view payload) {
  Backward backward{.update = fields.at("update"),
                    .traits = fields.at("traits"),
                    .loss_scale = fields.at("loss_scale")};
  for (const Json& each : fields.at("in_eval_mode")) {
    backward.in_eval_mode.push_back({each.at("module"), each.at("kind"), each.at("parameters")});
  }
  for (const Json& head : fields.at("sketches")) {
    const std::string name = head.at("name");
    const Sketch sketch = read_sketch(head, payload);
    if (head.value("edited", false)) backward.edited.insert(name);
    Sketches& sketches = head.at("kind") == "weights" ? backward.weights : backward.gradients;
    const auto [kept, is_new] = sketches.try_emplace(name, sketch);
    // Activation checkpointing may reach one parameter in several backwards of its own.
    if (!is_new) {
      std::ranges::transform(kept->second.values, sketch.values, kept->second.values.begin(),
                             std::plus());
    }
  }
  return backward;
}

Application read_application(const Json& fields, std::string_view payload) {
  Application application{.update = fields.at("update"),
                          .optimizer = fields.at("optimizer"),
                          .unscales = fields.at("unscales"),
                          .clipped_scale = fields.at("clipped_scale")};
  const std::map<std::string, Sketches*> kinds = {{"gradient", &application.gradients},
                                                  {"weights", &application.weights},
                                                  {"whole gradient", &application.whole_gradients},
                                                  {"whole weights", &application.whole_weights},
                                                  {"whole start", &application.whole_start}};
  for (const Json& head : fields.at("sketches")) {
    const std::string name = head.at("name");
    if (head.at("kind") == "state") {
      application.states[name][head.at("key")] = read_sketch(head, payload);
      continue;
    }
    (*kinds.at(head.at("kind")))[name] = read_sketch(head, payload);
    if (head.contains("rate")) application.rates[name] = head.at("rate");
  }
  return application;
}

}  // namespace

void GradientLog::add(std::string_view call, const Json& fields, std::string_view payload,
                      const CodePlace& place) {
  if (call == "snapshot") {
    if (!live_snapshot) live_snapshot = {fields.at("taken"), fields.at("used"), place};
    return;
  }
  if (cut_at) return;
  if (call == "draw") {
    if (draws_.size() < kMostSketches) {
      draws_.push_back({fields.at("what"), fields.at("digest"), place.line,
                        fields.value("dataset", std::uint64_t{0})});
    }
    return;
  }
  const std::int64_t update = fields.at("update");
  sketches_ += fields.at("sketches").size();
  if (update > kMostUpdates || sketches_ > kMostSketches) {
    cut_at = update;
    std::erase_if(applications, [&](const Application& each) { return each.update == update; });
  } else if (call == "backward") {
    trained_on_.merge(fields.at("datasets").get<std::set<std::uint64_t>>());
    unaccounted.merge(fields.at("unaccounted").get<std::map<std::string, std::string>>());
    feeding_loss.merge(fields.at("fed_by").get<std::set<std::string>>());
    buffers.merge(fields.at("buffers").get<std::set<std::string>>());
    for (const Json& each : fields.at("names")) names.push_back({each.at(0), each.at(1)});
    backwards.emplace_back(read_backward(fields, payload)).place = place.line;
  } else {
    applications.emplace_back(read_application(fields, payload)).place = place.line;
  }
}

std::vector<DataDraw> GradientLog::draws() const {
  std::vector<DataDraw> draws = draws_;
  std::erase_if(draws, [&](const DataDraw& draw) { return !trained_on_.contains(draw.dataset); });
  return draws;
}

std::int64_t GradientLog::updates() const {
  return applications.empty() ? 0 : applications.back().update;
}

}  // namespace derail::sim::job
