#include "model/checkpoint/foreign/layouts.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "model/checkpoint/foreign/file_checks.h"
#include "model/env/files.h"

namespace derail {
namespace {

constexpr std::array<std::string_view, 10> kLayoutNames{
    "derail", "tzrec",      "torchtitan", "huggingface", "deepspeed",
    "orbax",  "accelerate", "lightning",  "megatron",    "verl"};
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kOrbaxFiles =
    "commit_success.txt _CHECKPOINT_METADATA _METADATA manifest.ocdbt";
constexpr std::string_view kCompletionMarks =
    "manifest*.json *.metadata *.index.json *_model_states.pt metadata.pkl metadata.json "
    "trainer_state.json commit_success.txt _CHECKPOINT_METADATA random_states_*.pkl "
    "*/model_optim_rng.pt *model_world_size_* data.pt";

std::string_view leading_digits(std::string_view text) {
  return text.substr(0, text.find_first_not_of(kDigits));
}

bool ends_in_progress_word(std::string_view text) {
  if (text.ends_with('-') || text.ends_with('_') || text.ends_with('=')) text.remove_suffix(1);
  constexpr std::array kWords{"step", "steps", "epoch", "iter", "iteration", "checkpoint", "ckpt"};
  return std::ranges::any_of(kWords, [&](const char* word) { return text.ends_with(word); });
}

bool is_nested_checkpoint_file(std::string_view path, Origin outer) {
  const std::string base = base_name(path);
  if (base == kOrbaxMetadataFile) return path != base;
  if (const auto match = match_name(base); match && match->layout == Origin::lightning) return true;
  const bool is_orbax_file = matches_any(kOrbaxFiles, base);
  for (auto slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
    const auto match = match_name(path.substr(0, slash));
    path.remove_prefix(slash + 1);
    if (!match || !match->step) continue;
    // The Trainer has DeepSpeed save inside its own checkpoint.
    if (match->layout == Origin::deepspeed && outer == Origin::huggingface) continue;
    if (is_orbax_file || matches_any(kStateFiles, base) || matches_any(kCompletionMarks, base)) {
      if (is_orbax_file || match->layout != Origin::orbax) return true;
    }
  }
  return false;
}

}  // namespace

std::string_view to_string(Origin layout) {
  return kLayoutNames.at(static_cast<std::size_t>(layout));
}

std::optional<Step> parse_step(std::string_view digits) {
  Step step = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, step);
  if (error != std::errc() || stop != end || digits.starts_with('-')) return std::nullopt;
  return step;
}

Step number_after(std::string_view name, std::string_view word) {
  name.remove_prefix(std::min(name.rfind(word) + word.size(), name.size()));
  return parse_step(name.substr(0, name.find_first_not_of(kDigits))).value_or(0);
}

std::optional<NameMatch> match_name(std::string_view name) {
  constexpr std::string_view kLightningStep = "step=";
  if (const auto at = name.rfind(kLightningStep);
      name.ends_with(".ckpt") && at != std::string_view::npos) {
    return NameMatch{Origin::lightning,
                     parse_step(leading_digits(name.substr(at + kLightningStep.size())))};
  }
  constexpr std::pair<std::string_view, Origin> kPrefixes[] = {
      {"model.ckpt-", Origin::tzrec},       {"step-", Origin::torchtitan},
      {"checkpoint-", Origin::huggingface}, {"checkpoint_", Origin::accelerate},
      {"global_step_", Origin::verl},       {"global_step", Origin::deepspeed},
      {"iter_", Origin::megatron}};
  for (const auto& [prefix, layout] : kPrefixes) {
    if (name.starts_with(prefix)) return NameMatch{layout, parse_step(name.substr(prefix.size()))};
  }
  if (name.starts_with("tmp-checkpoint-")) return NameMatch{Origin::huggingface, {}, true};
  const std::size_t suffix = name.find(kOrbaxTemporary);
  const auto step = parse_step(name.substr(0, suffix));
  if (!step) return std::nullopt;
  return NameMatch{Origin::orbax, step, suffix != std::string_view::npos};
}

std::optional<Origin> match_structure(const std::vector<std::string>& names) {
  constexpr std::pair<std::string_view, Origin> kSigns[] = {
      {"random_states_*.pkl", Origin::accelerate},
      {"trainer_state.json training_args.bin rng_state*.pth", Origin::huggingface},
      {"*mp_rank_*_states.pt layer_*model_states.pt", Origin::deepspeed}};
  for (const auto& [patterns, layout] : kSigns) {
    for (const std::string& name : names) {
      if (matches_any(patterns, name)) return layout;
    }
  }
  return std::nullopt;
}

std::string series_of(std::string_view name, Step step) {
  std::string series;
  while (!name.empty()) {
    std::string_view number = leading_digits(name);
    if (number.empty()) {
      series += name.front();
      name.remove_prefix(1);
      continue;
    }
    const std::string_view after = name.substr(number.size());
    const std::size_t decimals = after.starts_with('.') && series.ends_with('=')
                                     ? leading_digits(after.substr(1)).size()
                                     : 0;
    if (decimals > 0) number = name.substr(0, number.size() + 1 + decimals);
    // A setting such as "lr=0.01" looks the same as a metric, but comes before the progress.
    const bool is_metric = decimals > 0 && series.find('#') != std::string::npos;
    const bool is_last = name.find_first_of(kDigits, number.size()) == std::string_view::npos;
    const bool is_step =
        is_last && series.find('#') == std::string::npos && parse_step(number) == step;
    series += is_metric || is_step || ends_in_progress_word(series) ? "#" : number;
    name.remove_prefix(number.size());
  }
  return series;
}

bool looks_like_orbax(const Folder& folder) {
  return std::ranges::any_of(folder.files, [](const auto& file) {
    return matches_any(kOrbaxFiles, base_name(file.first));
  });
}

std::optional<std::string> nested_checkpoint(const Folder& folder, Origin layout) {
  const bool is_marked = folder.has_file(kOrbaxMetadataFile) || folder.has_file(kOrbaxCommitFile);
  for (const auto& [name, file] : folder.files) {
    if (is_nested_checkpoint_file(name, layout)) return name;
    // An item's own metadata lies directly in it.
    if (layout == Origin::orbax && !is_marked && matches_any("*/*/_METADATA", name)) return name;
  }
  return std::nullopt;
}

std::vector<std::string> completion_marks(const Folder& folder) {
  std::vector<std::string> marks;
  for (const auto& [name, file] : folder.files) {
    if (name.empty() || matches_any(kCompletionMarks, name)) marks.push_back(name);
  }
  return marks;
}

}  // namespace derail
