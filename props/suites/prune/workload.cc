#include "props/suites/prune/workload.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "model/text/words.h"
#include "props/suites/prune/tools.h"

namespace derail::props::prune {
namespace {

using Names = std::vector<std::string_view>;

constexpr std::size_t kMostItems = 32;
/// Look-alikes have higher numbers.
constexpr Step kMostSteps = 999;

const Names kTools = {"huggingface",    "huggingface_sharded", "tzrec",
                      "torchtitan",     "deepspeed",           "deepspeed_tags",
                      "deepspeed_nvme", "deepspeed_legacy",    "deepspeed_pipeline",
                      "orbax",          "accelerate",          "lightning",
                      "megatron",       "megatron_dist",       "verl"};
const Names kHarms = {"missing", "empty", "cut", "flipped"};
const Names kLookAlikes = {"runs",  "deep_runs", "seeds",    "backups",
                           "notes", "symlinks",  "temporary"};
const Names kEvalStyles = {"plain",       "windows",      "quoted",      "repeated",
                           "no_newlines", "torn_middle",  "trainer_log", "torn_last",
                           "nested",      "some_tensors", "other_steps", "utf16",
                           "array",       "pretty",       "missing",     "dangling"};

template <typename Enum>
std::string_view name_in(const Names& names, Enum value) {
  return names.at(static_cast<std::size_t>(value));
}

Json to_json(const Save& save) {
  Json json = {{"step", save.step}};
  if (save.loss) json["loss"] = *save.loss;
  if (save.weights_only) json["weights_only"] = true;
  if (save.diverged) json["diverged"] = true;
  if (save.marked) json["marked"] = true;
  if (save.rewritten) json["rewritten"] = true;
  if (save.by_writer) json["by_writer"] = true;
  if (const auto& damage = save.damage) {
    json["damage"] = {{"harm", name_in(kHarms, damage->harm)}, {"file", damage->file}};
    if (damage->harm == Harm::cut) json["damage"]["percent"] = damage->percent;
  }
  return json;
}

std::vector<JsonView> items_at(const JsonView& view, std::string_view key) {
  const auto list = view.find(key);
  return list ? list->items(kMostItems) : std::vector<JsonView>();
}

Damage read_damage(const JsonView& view, const std::vector<SavedFile>& files) {
  view.allow_only({"harm", "file", "percent"});
  Names names;
  for (const SavedFile& file : files) names.push_back(file.name);
  return {static_cast<Harm>(view["harm"].one_of(kHarms)), files[view["file"].one_of(names)].name,
          view.integer_or("percent", 50, 0, 99)};
}

Save read_save(const JsonView& view, const Workload& workload) {
  view.allow_only(
      {"step", "loss", "weights_only", "diverged", "marked", "rewritten", "by_writer", "damage"});
  Save save{.step = view["step"].integer(1, kMostSteps),
            .weights_only = view.boolean_or("weights_only", false),
            .diverged = view.boolean_or("diverged", false),
            .marked = view.boolean_or("marked", false),
            .rewritten = view.boolean_or("rewritten", false),
            .by_writer = view.boolean_or("by_writer", false)};
  if (const auto loss = view.find("loss")) save.loss = loss->integer(0, 99);
  if (save.weights_only && !can_save_weights_only(workload.tool)) {
    view["weights_only"].fail("only torchtitan and lightning save the weights alone");
  }
  if (save.diverged && workload.tool == Tool::orbax) {
    view["diverged"].fail("Orbax's tensors cannot be read");
  }
  if (save.marked && (!is_trainer(workload.tool) || save.by_writer)) {
    view["marked"].fail("only a save of the huggingface tools that is there at first has the mark");
  }
  if (const auto damage = view.find("damage")) {
    save.damage = read_damage(*damage, files_of(workload, save));
  }
  if (save.by_writer && (save.damage || save.rewritten)) {
    view.fail("a save of the writer's is neither damaged nor rewritten");
  }
  if (workload.saves.empty()) return save;
  if (save.step <= workload.saves.back().step) view["step"].fail("the steps must rise");
  if (workload.saves.back().by_writer && !save.by_writer) view.fail("the writer's saves come last");
  return save;
}

Link read_link(const JsonView& view, const Workload& workload) {
  view.allow_only({"to", "in"});
  const auto step_at = [&](const JsonView& place) {
    const Save* save = workload.save_at(place.integer());
    if (save == nullptr || save->by_writer) place.fail("no checkpoint has this step at first");
    return save->step;
  };
  Link link{step_at(view["to"])};
  if (const auto holder = view.find("in")) {
    link.in = step_at(*holder);
    if (workload.tool == Tool::lightning) holder->fail("Lightning's checkpoints are single files");
    if (*link.in <= link.to) holder->fail("a link in a checkpoint points to an earlier one");
  }
  return link;
}

}  // namespace

const Save* Workload::save_at(Step step) const {
  const auto found = std::ranges::find(saves, step, &Save::step);
  return found == saves.end() ? nullptr : &*found;
}

Json to_json(const Workload& workload) {
  Json json = {{"tool", name_in(kTools, workload.tool)}};
  if (workload.keep > 1) json["keep"] = workload.keep;
  if (workload.ranks > 1) json["ranks"] = workload.ranks;
  if (workload.best) json["best"] = true;
  if (workload.skip_data) json["skip_data"] = true;
  if (workload.own_state) json["own_state"] = true;
  if (workload.eval_style != EvalStyle::plain) {
    json["eval_style"] = name_in(kEvalStyles, workload.eval_style);
  }
  if (workload.head_start > 0) json["head_start"] = workload.head_start;
  for (const Save& save : workload.saves) json["saves"].push_back(to_json(save));
  for (const Link& link : workload.links) {
    Json& entry = json["links"].emplace_back(Json{{"to", link.to}});
    if (link.in) entry["in"] = *link.in;
  }
  for (const LookAlike kind : workload.look_alikes) {
    json["look_alikes"].push_back(name_in(kLookAlikes, kind));
  }
  return json;
}

Workload read_workload(const JsonView& view) {
  view.allow_only({"tool", "keep", "ranks", "best", "skip_data", "own_state", "eval_style",
                   "head_start", "saves", "links", "look_alikes"});
  Workload workload{.tool = static_cast<Tool>(view["tool"].one_of(kTools)),
                    .ranks = view.integer_or("ranks", 1, 1, 8),
                    .keep = view.integer_or("keep", 1, 1, kMostItems),
                    .best = view.boolean_or("best", false),
                    .skip_data = view.boolean_or("skip_data", false),
                    .own_state = view.boolean_or("own_state", false),
                    .head_start = view.integer_or("head_start", 0, 0, 1000)};
  if (workload.own_state && can_save_weights_only(workload.tool)) {
    view["own_state"].fail("torchtitan and lightning take a script's state into their own files");
  }
  if (const auto style = view.find("eval_style")) {
    workload.eval_style = static_cast<EvalStyle>(style->one_of(kEvalStyles));
    if (workload.eval_style == EvalStyle::trainer_log && !is_trainer(workload.tool)) {
      style->fail("only the huggingface tools have a trainer_log");
    }
  }
  for (const JsonView& save : view["saves"].items(kMostItems)) {
    workload.saves.push_back(read_save(save, workload));
  }
  if (workload.saves.empty()) view["saves"].fail("there must be at least one");
  for (const JsonView& link : items_at(view, "links")) {
    workload.links.push_back(read_link(link, workload));
  }
  for (const JsonView& item : items_at(view, "look_alikes")) {
    const auto kind = static_cast<LookAlike>(item.one_of(kLookAlikes));
    if (std::ranges::count(workload.look_alikes, kind) > 0) item.fail("it is given twice");
    workload.look_alikes.push_back(kind);
  }
  return workload;
}

}  // namespace derail::props::prune
