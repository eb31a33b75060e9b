#include "model/checkpoint/foreign/layouts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "model/checkpoint/foreign/zip.h"
#include "model/env/files.h"

namespace derail {
namespace {

constexpr std::array<std::string_view, 6> kLayoutNames{"derail",      "tzrec",     "torchtitan",
                                                       "huggingface", "deepspeed", "orbax"};
constexpr const char* kOrbaxCommitFile = "commit_success.txt";
constexpr std::string_view kOrbaxTemporary = ".orbax-checkpoint-tmp";
constexpr std::string_view kModelStates = "_model_states.pt";
constexpr std::string_view kOptimizerStates = "_optim_states.pt";
constexpr std::uint64_t kMaxPickleBytes = 64 << 20;

std::optional<Step> parse_step(std::string_view digits) {
  Step step = 0;
  const char* const end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, step);
  if (error != std::errc() || stop != end || digits.starts_with('-')) return std::nullopt;
  return step;
}

bool has_below(const Folder& folder, const std::string& part) {
  const auto next = folder.files.lower_bound(part + '/');
  return std::ranges::count(folder.directories, part) > 0 ||
         (next != folder.files.end() && next->first.starts_with(part + '/'));
}

void require_file(const Folder& folder, const std::string& name) {
  const auto found = folder.files.find(name);
  if (found != folder.files.end() && found->second > 0) return;
  throw Error(fmt::format("{} is {}", folder.path_of(name),
                          found == folder.files.end() ? "missing" : "empty"));
}

void check_tzrec(const Folder& folder, const Folder* previous) {
  require_file(folder, "model/.metadata");
  // Between two parts of a save, only the save before it shows that more is to come.
  if (has_below(folder, "optimizer") ||
      (previous != nullptr && has_below(*previous, "optimizer"))) {
    require_file(folder, "optimizer/.metadata");
  }
  const std::string loader = "dataloader_state.json";
  if (folder.has_file(loader) || (previous != nullptr && previous->has_file(loader))) {
    require_file(folder, loader);
  }
}

void check_torchtitan(const Folder& folder) {
  for (const char* mark : {"model.safetensors.index.json", "metadata.pkl"}) {
    if (folder.has_file(mark)) return require_file(folder, mark);
  }
  require_file(folder, ".metadata");
}

void check_huggingface(Storage& storage, const Folder& folder) {
  require_file(folder, kTrainerStateFile);
  read_python_json(storage, folder.path_of(kTrainerStateFile));
}

/// The opcodes of the value under a text key, in a pickle of protocol 2. Nothing is unpickled.
std::string_view pickled_value(std::string_view pickle, std::string_view key) {
  std::string opcode{'X', static_cast<char>(key.size()), 0, 0, 0};
  opcode += key;
  const std::size_t at = pickle.rfind(opcode);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = pickle.substr(at + opcode.size());
  const std::size_t memo_bytes = rest.starts_with('q') ? 2 : rest.starts_with('r') ? 5 : 0;
  return rest.substr(std::min(memo_bytes, rest.size()));
}

/// 1 if there is none.
int pickled_count(std::string_view pickle, std::string_view key) {
  const std::string_view value = pickled_value(pickle, key);
  if (value.size() < 3 || (value[0] != 'K' && value[0] != 'M')) return 1;
  const int high = value[0] == 'M' ? static_cast<unsigned char>(value[2]) : 0;
  return high << 8 | static_cast<unsigned char>(value[1]);
}

void check_deepspeed(Storage& storage, const Folder& folder) {
  std::optional<std::string> pickle;
  bool is_stage_3 = false;
  for (const auto& [name, size] : folder.files) {
    if (!name.ends_with(".pt")) continue;
    const std::string path = folder.path_of(name);
    const auto reader = storage.open(path);
    const std::vector<ZipMember> members = read_zip_members(*reader, path);
    if (pickle || !name.ends_with(kModelStates) || name.find("mp_rank_") == std::string::npos)
      continue;
    is_stage_3 = name.starts_with("zero_pp_rank_");
    const auto data = std::ranges::find_if(
        members, [](const ZipMember& member) { return member.name.ends_with("data.pkl"); });
    pickle = data == members.end() ? "" : read_zip_member(*reader, *data, kMaxPickleBytes, path);
  }
  if (!pickle) throw Error(fmt::format("{} has no mp_rank_00{}", folder.path, kModelStates));

  // No file lists the others, but the model's state says how many ranks there were.
  const std::string_view shapes = pickled_value(*pickle, "param_shapes");
  const bool has_zero_state = !shapes.empty() && !shapes.starts_with('N');
  const int data_ranks = has_zero_state ? pickled_count(*pickle, "dp_world_size") : 0;
  const int model_ranks = pickled_count(*pickle, "mp_world_size");
  for (int model_rank = 0; model_rank < model_ranks; ++model_rank) {
    if (!is_stage_3) require_file(folder, fmt::format("mp_rank_{:02}{}", model_rank, kModelStates));
    for (int rank = 0; rank < data_ranks; ++rank) {
      const std::string stem = fmt::format("zero_pp_rank_{}_mp_rank_{:02}", rank, model_rank);
      if (is_stage_3) require_file(folder, fmt::format("{}{}", stem, kModelStates));
      const std::string optimizer = fmt::format("{}{}", stem, kOptimizerStates);
      if (!folder.has_file("bf16_" + optimizer)) require_file(folder, optimizer);
    }
  }
}

void check_orbax(Storage& storage, const Folder& folder, const Folder* previous) {
  if (folder.has_file(kOrbaxCommitFile)) return;
  // Where Orbax cannot rename, or is told not to, it writes under the final name from the start.
  const bool renames = storage.file_system() != nullptr &&
                       (previous == nullptr || !previous->has_file(kOrbaxCommitFile));
  if (!renames) require_file(folder, kOrbaxCommitFile);
  for (const std::string& name : folder.directories) {
    if (name.find(kOrbaxTemporary) == std::string::npos) continue;
    throw Error(fmt::format("{} was never renamed", folder.path_of(name)));
  }
}

}  // namespace

std::string_view to_string(Origin layout) {
  return kLayoutNames.at(static_cast<std::size_t>(layout));
}

std::optional<NameMatch> match_name(std::string_view name) {
  constexpr std::pair<std::string_view, Origin> kPrefixes[] = {{"model.ckpt-", Origin::tzrec},
                                                               {"step-", Origin::torchtitan},
                                                               {"checkpoint-", Origin::huggingface},
                                                               {"global_step", Origin::deepspeed}};
  for (const auto& [prefix, layout] : kPrefixes) {
    if (name.starts_with(prefix)) return NameMatch{layout, parse_step(name.substr(prefix.size()))};
  }
  if (name.starts_with("tmp-checkpoint-")) return NameMatch{Origin::huggingface, {}, true};
  const std::size_t suffix = name.find(kOrbaxTemporary);
  const auto step = parse_step(name.substr(0, suffix));
  if (!step) return std::nullopt;
  return NameMatch{Origin::orbax, step, suffix != std::string_view::npos};
}

bool looks_like_orbax(const Folder& folder) {
  return std::ranges::any_of(folder.files, [](const auto& file) {
    const std::string name = base_name(file.first);
    return name == kOrbaxCommitFile || name == "_CHECKPOINT_METADATA" || name == "_METADATA" ||
           name == "manifest.ocdbt";
  });
}

std::string why_incomplete(Storage& storage, Origin layout, const Folder& folder,
                           const Folder* previous) {
  return problem_of([&] {
    switch (layout) {
      case Origin::derail:
        throw std::invalid_argument(
            "the manifest says whether a checkpoint of derail's is complete");
      case Origin::tzrec:
        return check_tzrec(folder, previous);
      case Origin::torchtitan:
        return check_torchtitan(folder);
      case Origin::huggingface:
        return check_huggingface(storage, folder);
      case Origin::deepspeed:
        return check_deepspeed(storage, folder);
      case Origin::orbax:
        return check_orbax(storage, folder, previous);
    }
  });
}

std::vector<std::string> completion_marks(const Folder& folder) {
  std::vector<std::string> marks;
  for (const auto& [name, size] : folder.files) {
    const bool is_manifest = name.starts_with("manifest") && name.ends_with(".json");
    if (is_manifest || name.ends_with(".metadata") || name.ends_with(".index.json") ||
        name.ends_with(kModelStates) || name == "metadata.pkl" || name == kTrainerStateFile ||
        name == kOrbaxCommitFile) {
      marks.push_back(name);
    }
  }
  return marks;
}

}  // namespace derail
