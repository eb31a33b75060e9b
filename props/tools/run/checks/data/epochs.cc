#include "props/tools/run/checks/data/epochs.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/text/words.h"
#include "props/findings/text.h"

namespace derail::props::job {
namespace {

constexpr std::size_t kMostRowsShown = 12;

bool splits_model(const sim::job::RankLog& rank) {
  return std::ranges::any_of(rank.setup.strategies, [](const std::string& strategy) {
    return strategy.find("parallelism") != std::string::npos;
  });
}

/// A job may make its dataset anew for each epoch.
bool follows(const LoaderPass& pass, const LoaderPass& last) {
  return pass.dataset == last.dataset ||
         (last.has_ended && pass.place == last.place && pass.size == last.size &&
          pass.dataset_name == last.dataset_name);
}

std::optional<std::size_t> size_of_stream(const TrainedLoader& loader, std::size_t in_epoch) {
  std::set<std::string> all;
  for (const Epoch& epoch : loader.epochs) {
    for (const LoaderPass* pass : epoch.passes) {
      for (std::string& sample : samples_in(*pass)) all.insert(std::move(sample));
    }
  }
  // Augmentation, or a stream with no end, gives new rows in each epoch.
  if (loader.epochs.size() < 2 || all.size() >= 2 * in_epoch) return std::nullopt;
  return all.size();
}

}  // namespace

bool Epoch::is_whole() const {
  return std::ranges::all_of(passes, [](const LoaderPass* pass) {
    return pass->has_ended || (pass->size > 0 && std::ssize(samples_in(*pass)) >= pass->size);
  });
}

bool share_dataset(const Epoch& epoch) {
  if (epoch.passes[0]->splits || epoch.passes[0]->facts.is_stream) return true;
  std::map<std::string, std::pair<const LoaderPass*, std::string>> rows;
  for (const LoaderPass* pass : epoch.passes) {
    for (const auto& [indexes, own] : pass->batches) {
      for (std::size_t i = 0; i < std::min(indexes.size(), own.size()); ++i) {
        const auto& [owner, row] = rows.try_emplace(indexes[i], pass, own[i]).first->second;
        if (owner != pass && row != own[i]) return false;
      }
    }
  }
  return true;
}

Samples samples_in(const LoaderPass& pass) {
  Samples samples;
  for (const auto& [indexes, rows] : pass.batches) {
    std::ranges::copy(pass.facts.is_stream ? rows : indexes, std::back_inserter(samples));
  }
  return samples;
}

std::vector<TrainedLoader> trained_loaders(const std::vector<sim::job::RankLog>& ranks) {
  std::vector<TrainedLoader> loaders;
  for (const sim::job::RankLog& rank : ranks) {
    // For each loader: its last pass, and how many it has had.
    std::vector<std::pair<const LoaderPass*, std::size_t>> seen;
    for (const auto& [number, pass] : rank.loaders.passes) {
      if (!pass.is_trained_on) continue;
      const auto own =
          std::ranges::find_if(seen, [&](const auto& each) { return follows(pass, *each.first); });
      const std::size_t index = own - seen.begin();
      auto& [last, count] = own == seen.end() ? seen.emplace_back() : *own;
      last = &pass;
      if (index == loaders.size()) loaders.emplace_back();
      std::vector<Epoch>& epochs = loaders[index].epochs;
      if (count == epochs.size()) epochs.emplace_back();
      auto& passes = epochs[count++].passes;
      const auto is_copy = [&](const auto* other) {
        return samples_in(*other) == samples_in(pass);
      };
      if (!splits_model(rank) || std::ranges::none_of(passes, is_copy)) passes.push_back(&pass);
    }
  }
  return loaders;
}

SampleCounts count_samples(const TrainedLoader& loader, const Epoch& epoch) {
  const bool is_shared = share_dataset(epoch);
  std::map<std::pair<const LoaderPass*, std::string>, std::size_t> times;
  std::size_t size = 0;
  SampleCounts counts;
  for (const LoaderPass* pass : epoch.passes) {
    size = (is_shared ? 0 : size) + pass->size;
    for (std::string& sample : samples_in(*pass)) {
      ++times[{is_shared ? nullptr : pass, std::move(sample)}];
      ++counts.given;
    }
  }
  for (const auto& [sample, count] : times) ++(count == 1 ? counts.once : counts.more_often);
  const auto all = size > 0 ? size : size_of_stream(loader, times.size());
  if (all) counts.never = *all - std::min(*all, times.size());
  return counts;
}

Json epochs_as_json(const std::vector<TrainedLoader>& loaders) {
  Json json = Json::array();
  for (const TrainedLoader& loader : loaders) {
    Json epochs = Json::array();
    for (const Epoch& epoch : loader.epochs) {
      const SampleCounts counts = count_samples(loader, epoch);
      epochs.push_back({{"never", counts.never ? Json(*counts.never) : Json()},
                        {"once", counts.once},
                        {"more_often", counts.more_often},
                        {"whole", epoch.is_whole()}});
    }
    json.push_back({{"dataset", loader.first().dataset_name},
                    {"place", loader.first().place.line},
                    {"epochs", std::move(epochs)}});
  }
  return json;
}

std::vector<std::string> epoch_table(const Json& loaders) {
  std::vector<std::vector<std::string>> rows = {
      {"dataset", "epochs", "never", "once", "more often"}};
  for (const Json& loader : loaders) {
    const Json& epochs = loader["epochs"];
    for (std::size_t from = 0, to = 0; from < epochs.size(); from = ++to) {
      const Json& epoch = epochs[from];
      while (to + 1 < epochs.size() && epochs[to + 1] == epoch) ++to;
      const std::string numbers =
          from == to ? std::to_string(to + 1) : fmt::format("{}-{}", from + 1, to + 1);
      rows.push_back({shortened(loader["dataset"].get<std::string>(), 40),
                      numbers + (epoch["whole"] == true ? "" : ", cut short"),
                      epoch["never"].is_null() ? "?" : epoch["never"].dump(), epoch["once"].dump(),
                      epoch["more_often"].dump()});
    }
  }
  const std::size_t left_out = rows.size() - std::min(rows.size(), kMostRowsShown + 1);
  rows.resize(rows.size() - left_out);
  std::vector<std::string> lines = aligned(rows, 3);
  if (left_out > 0)
    lines.push_back(fmt::format("and {} in the JSON", counted(left_out, "more row")));
  return lines;
}

}  // namespace derail::props::job
