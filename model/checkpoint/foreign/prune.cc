#include "model/checkpoint/foreign/prune.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "model/env/files.h"

namespace derail {
namespace {

using Series = std::vector<const Item*>;

Series series_of(const Inventory& inventory, Origin layout, Trust trust) {
  if (trust == Trust::contents) return inventory.series(layout);
  Series series;
  for (const Item& item : inventory.items) {
    const Origin named_as = item.layout == Origin::derail ? Origin::tzrec : item.layout;
    if (named_as == layout && item.is_well_named()) series.push_back(&item);
  }
  return series;
}

/// The state of Hugging Face's Trainer at its newest complete checkpoint, or null.
struct TrainerState {
  std::string path;
  Json json;
};

TrainerState read_trainer_state(Storage& storage, const Inventory& inventory) {
  const Series series = inventory.series(Origin::huggingface);
  if (series.empty()) return {};
  const std::string path = series.back()->folder.path_of(kTrainerStateFile);
  return {path, read_python_json(storage, path)};
}

/// The Trainer keeps its results in its own state, and writes no eval file.
EvalLog eval_log_of(const TrainerState& state) {
  std::string text;
  const auto history = state.json.find("log_history");
  if (history == state.json.end()) return {};
  for (const Json& record : *history) {
    const auto step = record.find("step");
    if (step == record.end() || !step->is_number_unsigned()) continue;
    Metrics metrics;
    for (const auto& [name, value] : record.items()) {
      if (name == "step" || name == "epoch" || !(value.is_number() || value.is_null())) continue;
      metrics.emplace_back(name, value.is_null() ? std::nan("") : value.get<double>());
    }
    text += format_eval_line(step->get<Step>(), metrics);
  }
  return parse_eval_log(std::move(text), state.path);
}

class Planner {
 public:
  Planner(Storage& storage, const RetentionPolicy& policy, Plan& plan)
      : policy_(policy), plan_(plan), trainer_(read_trainer_state(storage, plan.inventory)) {
    log_ = read_eval_log(storage, plan.inventory.directory);
    if (log_.text.empty() && trainer_.json.is_object()) log_ = eval_log_of(trainer_);
    if (wants_best() && log_.results.empty()) {
      plan_.warnings.push_back(fmt::format("{} has no eval results, so the best is the latest",
                                           plan.inventory.directory));
    }
    try {
      if (!log_.results.empty()) plan_.metric = choose_metric(log_, policy.best_exporter_metric);
    } catch (const UsageError&) {
      // Several metrics, and none asked for: there is just none to show.
      if (wants_best()) throw;
    }
  }

  void decide(const Series& series) {
    std::vector<CheckpointInfo> infos;
    for (const Item* item : series) infos.push_back(item->info);
    std::map<Step, double> scores;
    if (!plan_.metric.empty()) {
      for (const Score& score : scores_of(infos, log_, plan_.metric))
        scores[score.step] = score.value;
    }
    if (policy_.needs_eval_log() && log_.has_live_tear(infos)) {
      plan_.error = fmt::format(
          "{}: its last line is torn, and may be a write in progress, so "
          "nothing is removed. Finish or delete that line.",
          log_.path);
    }
    const std::vector<Verdict> verdicts = decide_retention(infos, policy_, log_);
    for (std::size_t i = 0; i < series.size(); ++i) {
      Decision& decision = plan_.decisions[series[i]->name];
      for (const KeepReason reason : verdicts[i].reasons) {
        decision.kept_because.emplace_back(to_string(reason));
      }
      if (scores.contains(infos[i].step)) decision.score = scores[infos[i].step];
    }
  }

  /// What a tool will look for by name must stay, whatever the policy says.
  void keep_what_tools_name(Trust trust) {
    const Inventory& inventory = plan_.inventory;
    if (inventory.deepspeed_latest) keep(base_name(*inventory.deepspeed_latest), "named by latest");
    const auto best = trainer_.json.find("best_model_checkpoint");
    if (best != trainer_.json.end() && best->is_string()) {
      keep(base_name(best->get<std::string>()), "the Trainer's best");
    }
    const Series ours = inventory.series(Origin::derail);
    if (trust == Trust::names && !ours.empty()) keep(ours.back()->name, "committed last");
  }

 private:
  bool wants_best() const { return policy_.exporter_type == ExporterType::best; }

  void keep(const std::string& name, const char* reason) {
    const auto found = plan_.decisions.find(name);
    if (found != plan_.decisions.end()) found->second.kept_because.emplace_back(reason);
  }

  const RetentionPolicy& policy_;
  Plan& plan_;
  TrainerState trainer_;
  EvalLog log_;
};

/// Our own go through the manager's pass, which looks afresh; what it saw replaces what we did.
void prune_ours(const Env& env, const RetentionPolicy& policy, PruneMode mode, Plan& plan) {
  const PruneReport report = prune_directory(env, plan.inventory.directory, policy, mode);
  plan.error = report.error;
  plan.warnings.insert(plan.warnings.end(), report.warnings.begin(), report.warnings.end());
  for (const Verdict& verdict : report.verdicts) {
    const auto found = plan.decisions.find(base_name(verdict.checkpoint.path));
    if (found == plan.decisions.end()) continue;
    found->second.kept_because.clear();
    for (const KeepReason reason : verdict.reasons) {
      found->second.kept_because.emplace_back(to_string(reason));
    }
  }
  for (const Step step : report.removed) plan.removed.push_back(checkpoint_name(step));
}

void make_durable(Storage& storage, const Inventory& inventory, const std::vector<Folder>& kept) {
  FileSystem* system = storage.file_system();
  if (system == nullptr) return;
  for (const Folder& folder : kept) sync_folder(storage, folder);
  for (const std::string_view name : {kEvalFileName, kDeepSpeedLatestFile}) {
    const std::string path = join_path(inventory.directory, name);
    const auto status = system->stat(path);
    if (status && status->kind == EntryKind::file) system->sync(path);
  }
  system->sync(inventory.directory);
}

void prune_others(const Env& env, Trust trust, PruneMode mode, Plan& plan) {
  const auto storage = env.open_storage();
  std::vector<Folder> kept;
  std::vector<Folder> expired;
  for (const Item& item : plan.inventory.items) {
    const auto decision = plan.decisions.find(item.name);
    const bool ours = item.layout == Origin::derail;
    if (decision == plan.decisions.end() || (ours && trust == Trust::contents)) continue;
    (decision->second.kept_because.empty() ? expired : kept)
        .push_back(ours ? list_folder(*storage, item.info.path) : item.folder);
  }
  if (mode == PruneMode::dry_run || expired.empty()) {
    for (const Folder& folder : expired) plan.removed.push_back(base_name(folder.path));
    return;
  }
  make_durable(*storage, plan.inventory, kept);
  std::vector<std::string> hidden;
  for (const Folder& folder : expired) {
    hidden.push_back(
        hide_folder(*storage, folder, completion_marks(folder), env.tasks.unique_id()));
    plan.removed.push_back(base_name(folder.path));
  }
  if (FileSystem* system = storage->file_system()) system->sync(plan.inventory.directory);
  remove_folders(env, hidden);
}

}  // namespace

Plan plan_retention(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                    Trust trust) {
  policy.validate();
  Plan plan{take_inventory(env, directory)};
  Planner planner(*env.open_storage(), policy, plan);
  for (int layout = 0; layout <= static_cast<int>(Origin::orbax); ++layout) {
    const Series series = series_of(plan.inventory, static_cast<Origin>(layout), trust);
    if (!series.empty()) planner.decide(series);
  }
  planner.keep_what_tools_name(trust);
  return plan;
}

Plan prune_any_layout(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                      Trust trust, PruneMode mode) {
  Plan plan = plan_retention(env, directory, policy, trust);
  if (plan.error.empty() && trust == Trust::contents &&
      plan.inventory.series(Origin::derail).size() > 1) {
    prune_ours(env, policy, mode, plan);
  }
  try {
    if (plan.error.empty()) prune_others(env, trust, mode, plan);
  } catch (const StorageError& error) {
    plan.error = error.what();
  }
  return plan;
}

}  // namespace derail
