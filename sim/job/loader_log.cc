#include "sim/job/loader_log.h"

#include <algorithm>

namespace derail::sim::job {

LoaderFacts read_loader_facts(const Json& fields) {
  return {fields.at("selection"),  fields.at("epoch"), fields.at("is_stream"),
          fields.at("shuffles"),   fields.at("draws"), fields.at("drops_last"),
          fields.at("is_stateful")};
}

void LoaderLog::add(const Json& fields, const CodePlace& place) {
  if (is_cut) return;
  const std::string event = fields.at("event");
  if (event == "draws") {
    first_draws.push_back({fields.at("dataset"), fields.at("worker"), fields.at("generator"),
                           fields.at("state"), place});
    return;
  }
  LoaderPass& pass = passes[fields.at("number")];
  if (event == "begin") {
    pass = {.facts = read_loader_facts(fields.at("facts")),
            .dataset = fields.at("dataset"),
            .dataset_name = fields.at("name"),
            .size = fields.at("size"),
            .workers = fields.at("workers"),
            .splits = fields.at("splits"),
            .replaces = fields.at("replaces"),
            .place = place};
  } else if (event == "batch") {
    const auto& batch = pass.batches.emplace_back(fields.at("indexes"), fields.at("rows"));
    samples_ += std::max(batch.indexes.size(), batch.rows.size());
    is_cut = samples_ > kMostSamples;
  }
  pass.is_trained_on |= event == "trained";
  pass.has_ended |= event == "end";
}

}  // namespace derail::sim::job
