#include "model/checkpoint/format/summary.h"

#include <fmt/format.h>

#include <set>

#include "model/text/json.h"

namespace derail {
namespace {

constexpr std::int64_t kVersion = 1;
constexpr std::uint64_t kMaxSummaryBytes = 16 << 20;
/// Far beyond any model, and small enough that a count of bytes cannot overflow.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

Json to_json(const Progress& progress) {
  const auto& [counters, window, scale] = progress;
  return {{"counters",
           {{"micro_steps", counters.micro_steps},
            {"global_steps", counters.global_steps},
            {"skipped_steps", counters.skipped_steps},
            {"micro_step_id", counters.micro_step_id}}},
          {"window",
           {{"held", window.held},
            {"closed", window.closed},
            {"manual_boundary", window.manual_boundary ? Json(*window.manual_boundary) : Json()}}},
          {"loss_scale",
           {{"scale", scale.scale},
            {"stable_updates", scale.stable_updates},
            {"hysteresis_left", scale.hysteresis_left}}}};
}

Progress parse_progress(const JsonView& view) {
  const JsonView counters = view["counters"];
  const JsonView window = view["window"];
  const JsonView scale = view["loss_scale"];
  Progress progress{{counters["micro_steps"].integer(0), counters["global_steps"].integer(0),
                     counters["skipped_steps"].integer(0), counters["micro_step_id"].integer(0)},
                    {window["held"].integer(0), window["closed"].boolean()},
                    {scale["scale"].number(), scale["stable_updates"].integer(0),
                     scale["hysteresis_left"].integer()}};
  if (const auto flag = window.find("manual_boundary")) {
    progress.window.manual_boundary = flag->boolean();
  }
  if (progress.loss_scale.scale <= 0) scale["scale"].fail("expected a number above 0");
  return progress;
}

ParameterInfo parse_parameter(const JsonView& view) {
  ParameterInfo parameter{.name = view["name"].string(),
                          .trainable = view["trainable"].boolean(),
                          .step = view["step"].integer(0)};
  for (const JsonView& alias : view["aliases"].items()) parameter.aliases.push_back(alias.string());
  std::int64_t elements = 1;
  for (const JsonView& extent : view["shape"].items(64)) {
    parameter.shape.push_back(extent.integer(0, kMaxElements / elements));
    elements *= std::max<std::int64_t>(parameter.shape.back(), 1);
  }
  return parameter;
}

StateSummary parse_summary(const JsonView& view, int world_size) {
  StateSummary summary{
      .world_size = static_cast<int>(view["world_size"].integer(world_size, world_size)),
      .stage = static_cast<int>(view["stage"].integer(0, 3)),
      .gradient_accumulation_steps = view["gradient_accumulation_steps"].integer(1),
      .dtype = static_cast<Dtype>(view["dtype"].one_of(
          {dtype_name(Dtype::kFp32), dtype_name(Dtype::kBf16), dtype_name(Dtype::kFp16)})),
      .moments = static_cast<int>(view["moments"].integer(0, 2)),
      .progress = parse_progress(view["progress"]),
      .gradients_are_local = view["gradients_are_local"].boolean()};
  std::set<std::string> names;
  for (const JsonView& item : view["parameters"].items()) {
    const ParameterInfo& parameter = summary.parameters.emplace_back(parse_parameter(item));
    if (!names.insert(parameter.name).second) item["name"].fail("two parameters have this name");
  }
  return summary;
}

}  // namespace

std::string format_summary(const StateSummary& summary) {
  Json parameters = Json::array();
  for (const ParameterInfo& parameter : summary.parameters) {
    parameters.push_back({{"name", parameter.name},
                          {"aliases", parameter.aliases},
                          {"shape", parameter.shape},
                          {"trainable", parameter.trainable},
                          {"step", parameter.step}});
  }
  std::string text =
      dump_json({{"version", kVersion},
                 {"world_size", summary.world_size},
                 {"stage", summary.stage},
                 {"gradient_accumulation_steps", summary.gradient_accumulation_steps},
                 {"dtype", dtype_name(summary.dtype)},
                 {"moments", summary.moments},
                 {"gradients_are_local", summary.gradients_are_local},
                 {"progress", to_json(summary.progress)},
                 {"parameters", std::move(parameters)}});
  text += '\n';
  if (text.size() > kMaxSummaryBytes) {
    throw UsageError(fmt::format("{}: {} parameters need {} bytes, and the limit is {}",
                                 kSummaryFile, summary.parameters.size(), text.size(),
                                 kMaxSummaryBytes));
  }
  return text;
}

StateSummary read_summary(CheckpointReader& reader) {
  if (!reader.has_file(kSummaryFile)) {
    throw UsageError(fmt::format("{}: it holds no engine, since it has no {}", reader.info().path,
                                 kSummaryFile));
  }
  const std::string path = reader.path_of(kSummaryFile);
  const std::string text = reader.read_file(kSummaryFile, kMaxSummaryBytes);
  const Json document = parse_stored([&] { return parse_json(text, path); });
  const JsonView view(document, path);
  if (const auto version = parse_stored([&] { return view["version"].integer(1); });
      version > kVersion) {
    throw UsageError(
        fmt::format("{}: its format is version {}, and this derail reads up to {}. "
                    "Use a newer derail.",
                    path, version, kVersion));
  }
  return parse_stored([&] { return parse_summary(view, reader.info().world_size); });
}

}  // namespace derail
