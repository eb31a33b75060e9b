#include "props/tools/crash/state.h"

#include <array>

#include "model/env/hash.h"

namespace derail::props::crash {
namespace {

constexpr std::uint64_t kSmallFileBytes = 256 << 10;

std::uint64_t mixed(std::uint64_t hash, std::uint64_t first, std::uint64_t second) {
  const std::array words{first, second};
  return hash_bytes({reinterpret_cast<const char*>(words.data()), sizeof words}, hash);
}

}  // namespace

State killed_at(const sim::RecordedRun& run, std::size_t point) {
  return {point, point < run.steps.size() ? run.steps[point].output_bytes : run.output.size()};
}

sim::Tree tree_of(const sim::PosixModel& model, const State& state) {
  if (state.losses.empty() && state.model == CrashModel::kill) return model.visible();
  std::vector<sim::Fate> fates;
  fates.reserve(model.unsynced().size());
  auto loss = state.losses.begin();
  for (const sim::Operation& operation : model.unsynced()) {
    while (loss != state.losses.end() && loss->step < operation.tag) ++loss;
    const bool struck = loss != state.losses.end() && loss->step == operation.tag;
    fates.push_back(struck ? loss->fate : sim::Fate{});
  }
  return model.after_power_loss(fates);
}

std::uint64_t Fingerprints::of(const sim::Tree& tree, sim::InodeId id) {
  const sim::Inode& inode = tree.inode(id);
  if (inode.kind == EntryKind::file) return of(inode.contents);
  std::uint64_t hash = hash_bytes(inode.target, static_cast<std::uint64_t>(inode.kind));
  for (const auto& [name, child] : inode.entries) {
    hash = mixed(hash, hash_bytes(name), of(tree, child));
  }
  return hash;
}

std::uint64_t Fingerprints::of(const sim::Contents& contents) {
  std::uint64_t extents = 0;
  for (const sim::Extent& extent : contents.extents()) {
    extents = mixed(extents, extent.blob ? extent.offset + 1 : 0, extent.length);
  }
  if (contents.size() > kSmallFileBytes) return extents;
  const auto [entry, is_new] = bytes_by_extents_.try_emplace(extents);
  if (is_new) entry->second = hash_bytes(contents.bytes());
  return entry->second;
}

}  // namespace derail::props::crash
