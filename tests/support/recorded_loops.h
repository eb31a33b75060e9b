#pragma once

#include <string>
#include <vector>

#include "model/text/json.h"
#include "model/zero/config/deepspeed_json.h"
#include "tests/support/paths.h"

namespace derail::testing {

/// A case of fixtures/deepspeed-loops.json.
struct RecordedLoop {
  std::string name;
  std::string ops;
  EngineConfig config;
  /// With `updates`, a list of counts, and `zero_grad_warnings`.
  Json contract;
  /// Empty but for fp16.
  std::vector<double> loss_scales;
};

inline std::vector<RecordedLoop> recorded_loops() {
  const Json document = read_json_file(source_path("fixtures/deepspeed-loops.json"));
  std::vector<RecordedLoop> loops;
  for (const JsonView& loop : JsonView(document, "deepspeed-loops.json")["cases"].items()) {
    const DeepSpeedOptions options{.gradient_accumulation_steps = loop["gas"].integer()};
    loops.push_back(
        {.name = loop["name"].string() + ", " + loop["variant"].string(),
         .ops = loop["ops"].string(),
         .config = read_deepspeed_config(loop["config"], options).engine,
         .contract = loop["contract"].json(),
         .loss_scales = loop.json().value("loss_scale_after_each_update", std::vector<double>{})});
  }
  return loops;
}

}  // namespace derail::testing
