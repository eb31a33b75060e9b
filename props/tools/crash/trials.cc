#include "props/tools/crash/trials.h"

#include "model/env/files.h"
#include "model/os/interrupts.h"
#include "model/text/words.h"

namespace derail::props::crash {

sim::Tree Trials::tree(const State& state) {
  if (state.point < point_) {
    model_ = sim::PosixModel(run_.start);
    point_ = 0;
  }
  for (; point_ < state.point; ++point_) sim::play(model_, run_.steps[point_], point_);
  return tree_of(model_, state);
}

const Verdict* Trials::verdict(const sim::Tree& tree, const State& state) {
  const std::pair key(fingerprints_.of(tree), state.output_bytes);
  if (const auto known = trials_.find(key); known != trials_.end()) return &known->second.verdict;
  if (!interrupted() && std::chrono::steady_clock::now() < deadline_) {
    if (auto trial = check(tree, state)) {
      if (!trial->verdict.failed()) ++passes_;
      return &(trials_[key] = std::move(*trial)).verdict;
    }
  }
  ++refusals_;
  return nullptr;
}

std::optional<Trials::Trial> Trials::check(const sim::Tree& tree, const State& state) {
  const std::string directory = builder_.build(tree, state.point);
  watcher_.watch(directory, {});
  tree.walk([&](const std::string& path, sim::InodeId id) {
    if (tree.inode(id).kind != EntryKind::directory) return;
    watcher_.watch(join_path(directory, path), path + '/');
  });
  for (const sim::LinkOut& link : run_.links_out) {
    for (const std::string& path : link.changed) watcher_.watch(path, link.target + '/');
  }
  const std::string_view printed = std::string_view(run_.output).substr(0, state.output_bytes);
  const std::optional<Verdict> verdict = checker_.check(directory, printed);
  const std::set<std::string> opened = watcher_.finish();
  if (!verdict) return std::nullopt;

  // That path will be gone by the time anyone reads this.
  Trial trial{{replaced(verdict->failure, directory, "{}"),
               verdict->failed() ? replaced(verdict->output, directory, "{}") : "",
               verdict->found_no_announcement}};
  tree.walk([&](const std::string& path, sim::InodeId id) {
    trial.opened.push_back(opened.contains(path));
    if (trial.opened.back()) ever_opened_.insert(id);
  });
  for (const sim::LinkOut& link : run_.links_out) {
    const auto next = opened.lower_bound(link.target + '/');
    if (next != opened.end() && next->starts_with(link.target + '/')) followed_link_ = &link;
  }
  return trial;
}

OpenedFiles Trials::opened(const State& state) {
  const sim::Tree left = tree(state);
  const auto trial = trials_.find({fingerprints_.of(left), state.output_bytes});
  OpenedFiles files;
  if (trial == trials_.end()) return files;
  std::size_t index = 0;
  left.walk([&](const std::string& path, sim::InodeId id) {
    if (trial->second.opened.at(index++)) files[path] = id;
  });
  return files;
}

std::optional<bool> Trials::fails(const State& state) {
  const Verdict* found = verdict(state);
  return found != nullptr ? std::optional(found->failed()) : std::nullopt;
}

}  // namespace derail::props::crash
