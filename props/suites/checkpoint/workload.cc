#include "props/suites/checkpoint/workload.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <span>

#include "model/env/files.h"
#include "model/text/words.h"
#include "props/suites/checkpoint/stored.h"

namespace derail::props::checkpoint {
namespace {

using Names = std::vector<std::string_view>;

constexpr int kMaxRanks = 16;
constexpr std::int64_t kMaxStep = 1'000'000'000'000;
constexpr std::int64_t kMaxFileBytes = 4 << 20;
constexpr std::int64_t kMaxFilesPerRank = 2000;
constexpr std::int64_t kMaxBytesPerRank = 16 << 20;
constexpr std::size_t kMaxForeignEntries = 32;
constexpr std::size_t kMaxNameBytes = 200;

const Names kActors = {"trainer", "evaluator", "reader", "other_job"};
const Names kVerbs = {"save",
                      "save_async",
                      "restore",
                      "restore_by_path",
                      "eval",
                      "pin",
                      "unpin",
                      "prune",
                      "wait_for_save",
                      "wait_for_prune",
                      "wait",
                      "latest",
                      "dataloader_state",
                      "best",
                      "close",
                      "throw",
                      "kill",
                      "power_loss"};
const Names kStyles = {"plain", "slow", "torn", "no_newline", "crlf", "after_blank"};
const Names kForeignEntryKinds = {"file", "directory", "checkpoint", "symlink", "model_dir"};
const Names kExporterTypes = {"latest", "best"};

template <typename Enum>
std::optional<Enum> named(const Names& names, std::string_view word) {
  const auto found = std::ranges::find(names, word);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

template <typename Enum>
std::string_view name_in(const Names& names, Enum value) {
  return names[static_cast<std::size_t>(value)];
}

template <typename Number>
std::optional<Number> number_in(std::string_view word) {
  Number number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  if (error != std::errc() || end != word.end()) return std::nullopt;
  return number;
}

Names split(std::string_view text, char separator) {
  Names words;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find(separator));
    if (!word.empty()) words.push_back(word);
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return words;
}

bool can_do(Actor actor, Verb verb) {
  switch (actor) {
    case Actor::trainer:
      return true;
    case Actor::evaluator:
      return verb == Verb::eval || verb == Verb::wait;
    case Actor::reader:
      return verb == Verb::restore || verb == Verb::restore_by_path ||
             (verb >= Verb::wait && verb <= Verb::best);
    case Actor::other_job:
      return verb < Verb::close;
  }
  return false;
}

void read_result(const JsonView& view, std::span<const std::string_view> words, Op& op) {
  for (const std::string_view word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos && op.actor == Actor::evaluator) {
      const auto style = named<LineStyle>(kStyles, word);
      if (!style) view.fail(unknown_word("way to write a line", word, kStyles));
      op.style = *style;
      continue;
    }
    const std::string name(word.substr(0, equals));
    const auto value = number_in<double>(word.substr(std::min(name.size() + 1, word.size())));
    const bool plain_name =
        !name.empty() && name != "global_step" &&
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
    if (!value || !plain_name) {
      view.fail(fmt::format(R"(expected a result such as "auc=0.5" or "loss=nan", not "{}")",
                            shortened(word)));
    }
    if (std::ranges::count(op.metrics, name, &Metrics::value_type::first) > 0) {
      view.fail(fmt::format("{} is given twice", shortened(name)));
    }
    op.metrics.emplace_back(name, *value);
  }
  if (op.metrics.empty()) view.fail(R"(eval needs a result, as in "eval 10 auc=0.5")");
}

Op read_op(const JsonView& view) {
  const Names all = split(view.string(), ' ');
  std::span<const std::string_view> words = all;
  const auto take = [&] {
    const std::string_view word = words.empty() ? "" : words.front();
    words = words.subspan(words.empty() ? 0 : 1);
    return word;
  };
  Op op;
  std::string_view word = take();
  if (const auto actor = named<Actor>(kActors, word)) {
    op.actor = *actor;
    word = take();
  }
  const auto verb = named<Verb>(kVerbs, word);
  if (!verb) view.fail(unknown_word("op", word, kVerbs));
  op.verb = *verb;
  if (!can_do(op.actor, op.verb)) {
    view.fail(fmt::format("{} is not something that the {} does", word, name_of(op.actor)));
  }
  if (op.verb <= Verb::unpin && (op.verb != Verb::restore || !words.empty())) {
    op.step = number_in<Step>(take());
    if (!op.step || *op.step < 0 || *op.step > kMaxStep) {
      view.fail(fmt::format(R"({0} needs a step from 0 to {1}, as in "{0} 10")", word, kMaxStep));
    }
  }
  if (op.verb == Verb::eval) {
    read_result(view, words, op);
  } else if (!words.empty()) {
    view.fail(fmt::format(R"(unexpected "{}" after {})", shortened(words.front()), word));
  }
  return op;
}

bool is_plain_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

std::string read_model_dir(const JsonView& view) {
  const std::string& path = view.string();
  const Names parts = split(path, '/');
  if (parts.empty() || path.size() > kMaxNameBytes || path.find("//") != std::string::npos ||
      !std::ranges::all_of(parts, is_plain_name)) {
    view.fail(fmt::format(R"(expected a path of at most {} bytes, with no ".", ".." or "//")",
                          kMaxNameBytes));
  }
  return path;
}

ForeignEntry read_other(const std::string& name, const JsonView& view,
                        const std::string& model_dir) {
  const ForeignEntry other{name, static_cast<ForeignEntryKind>(view.one_of(kForeignEntryKinds))};
  const bool beside = name.starts_with("../");
  const std::string_view base = std::string_view(name).substr(beside ? 3 : 0);
  if (!is_plain_name(base)) view.fail(R"(expected a name in model_dir, or "../" and a name)");
  const bool reserved =
      beside ? base == base_name(model_dir)
             : base.starts_with(".derail-") || base == kEvalFileName ||
                   (other.kind == ForeignEntryKind::checkpoint && step_in_name(base));
  if (reserved) view.fail("that would be the manager's own; use an op to make it");
  return other;
}

RetentionPolicy read_retention(const JsonView& view) {
  constexpr std::int64_t kMost = 1'000'000;
  RetentionPolicy policy;
  policy.keep_checkpoint_max = view.integer_or("keep_checkpoint_max", 0, 0, kMost);
  if (const auto type = view.find("exporter_type")) {
    policy.exporter_type = static_cast<ExporterType>(type->one_of(kExporterTypes));
  }
  policy.best_exporter_metric = view.string_or("best_exporter_metric", "");
  policy.metric_larger_is_better = view.boolean_or("metric_larger_is_better", true);
  policy.keep_best = view.integer_or("keep_best", 1, 1, kMost);
  policy.keep_awaiting_eval = view.integer_or("keep_awaiting_eval", 0, 0, kMost);
  policy.keep_every_steps = view.integer_or("keep_every_steps", 0, 0, kMaxStep);
  return policy;
}

}  // namespace

std::string_view name_of(Actor actor) { return name_in(kActors, actor); }

std::string to_string(const Op& op) {
  std::string text = op.actor == Actor::trainer ? "" : fmt::format("{} ", name_of(op.actor));
  text += name_in(kVerbs, op.verb);
  if (op.step) text += fmt::format(" {}", *op.step);
  for (const auto& [name, value] : op.metrics) text += fmt::format(" {}={}", name, value);
  if (op.style != LineStyle::plain) text += fmt::format(" {}", name_in(kStyles, op.style));
  return text;
}

Workload read_workload(const JsonView& view) {
  view.allow_only({"ranks", "model_dir", "keep_checkpoint_max", "exporter_type",
                   "best_exporter_metric", "metric_larger_is_better", "keep_best",
                   "keep_awaiting_eval", "keep_every_steps", "files_per_rank", "file_bytes",
                   "block_bytes", "others", "ops"});
  Workload workload;
  workload.ranks = static_cast<int>(view.integer_or("ranks", workload.ranks, 1, kMaxRanks));
  if (const auto path = view.find("model_dir")) workload.model_dir = read_model_dir(*path);
  workload.retention = read_retention(view);
  workload.file_bytes = view.integer_or("file_bytes", workload.file_bytes, 0, kMaxFileBytes);
  workload.files_per_rank = view.integer_or("files_per_rank", 1, 1, kMaxFilesPerRank);
  if (workload.files_per_rank * workload.file_bytes > kMaxBytesPerRank) {
    view["files_per_rank"].fail(fmt::format("a rank may write {} bytes in all", kMaxBytesPerRank));
  }
  workload.block_bytes = view.integer_or("block_bytes", workload.block_bytes, 1, kMaxFileBytes);
  if (const auto others = view.find("others")) {
    const auto members = others->members();
    if (members.size() > kMaxForeignEntries)
      others->fail(fmt::format("at most {} entries", kMaxForeignEntries));
    for (const auto& [name, kind] : members) {
      workload.others.push_back(read_other(name, kind, workload.model_dir));
    }
  }
  for (const JsonView& op : view["ops"].items(kMaxOps)) workload.ops.push_back(read_op(op));
  return workload;
}

Json to_json(const Workload& workload) {
  const Workload plain;
  const RetentionPolicy& policy = workload.retention;
  Json json = Json::object();
  const auto put = [&](const char* key, const auto& value, const auto& usual) {
    if (value != usual) json[key] = value;
  };
  put("ranks", workload.ranks, plain.ranks);
  put("model_dir", workload.model_dir, plain.model_dir);
  put("keep_checkpoint_max", policy.keep_checkpoint_max, 0);
  put("exporter_type", name_in(kExporterTypes, policy.exporter_type), kExporterTypes[0]);
  put("best_exporter_metric", policy.best_exporter_metric, "");
  put("metric_larger_is_better", policy.metric_larger_is_better.value_or(true), true);
  put("keep_best", policy.keep_best, 1);
  put("keep_awaiting_eval", policy.keep_awaiting_eval, 0);
  put("keep_every_steps", policy.keep_every_steps, 0);
  put("files_per_rank", workload.files_per_rank, plain.files_per_rank);
  put("file_bytes", workload.file_bytes, plain.file_bytes);
  put("block_bytes", workload.block_bytes, plain.block_bytes);
  for (const ForeignEntry& other : workload.others) {
    json["others"][other.name] = name_in(kForeignEntryKinds, other.kind);
  }
  Json& ops = json["ops"] = Json::array();
  for (const Op& op : workload.ops) ops.push_back(to_string(op));
  return json;
}

}  // namespace derail::props::checkpoint
