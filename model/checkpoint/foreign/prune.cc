#include "model/checkpoint/foreign/prune.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "model/checkpoint/format/names.h"
#include "model/checkpoint/prune/pass.h"
#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/key_ops.h"
#include "model/env/files.h"
#include "model/env/hash.h"

namespace derail {
namespace {

constexpr std::size_t kFoldersPerHelper = 8;

/// Throws if a file could not be deleted, which the rename that hides a checkpoint would not show.
/// Given a file, rmdir checks the permissions, and then fails for the kind.
void require_deletable(FileSystem& system, const Folder& folder) {
  std::set<std::string_view> tried;
  for (const auto& [name, file] : folder.files) {
    if (!tried.insert(std::string_view(name).substr(0, name.rfind('/') + 1)).second) continue;
    const std::string path = folder.path_of(name);
    try {
      system.remove_directory(path);
    } catch (const StorageError& error) {
      if (error.code() != StorageCode::denied) continue;
      throw Error(fmt::format("{} is write-protected, so nothing is removed", parent_path(path)));
    }
  }
}

/// Ours go by the manager's pass, which has their protocol. It is held to the plan: it counts only
/// what that counted, and what that keeps is pinned.
void prune_ours(const Env& env, const RetentionPolicy& policy, Plan& plan) {
  std::set<SaveId> counted;
  std::set<SaveId> relied_on;
  StepLocks locks(env.tasks);
  for (const Item& item : plan.inventory.items) {
    const auto decision = plan.decisions.find(item.name);
    if (item.layout != Origin::derail || decision == plan.decisions.end()) continue;
    counted.insert(id_of(item.info));
    if (decision->second.is_relied_on) relied_on.insert(id_of(item.info));
    if (!plan.expires(item)) locks.add_pin(item.info.step);
  }
  ManagerParts parts;
  parts.counted = [&](const Survey& survey) {
    std::vector<CheckpointInfo> complete = survey.complete();
    std::erase_if(complete, [&](const auto& info) { return !counted.contains(id_of(info)); });
    const auto is_relied_on = [&](const auto& info) { return relied_on.contains(id_of(info)); };
    if (std::cmp_less(std::ranges::count_if(complete, is_relied_on), relied_on.size())) {
      throw Error("a checkpoint that was to stay changed meanwhile, so nothing is removed");
    }
    return complete;
  };
  RetryingStorage handle(env, {}, kPrunerHelperName);
  const PruneReport report = run_pass({handle, plan.inventory.directory, policy, PassKind::outside,
                                       env.tasks.unique_id(), locks, parts});
  plan.error = report.error;
  for (const std::string& warning : report.warnings) {
    if (std::ranges::count(plan.warnings, warning) == 0) plan.warnings.push_back(warning);
  }
  for (const Step step : report.removed) plan.removed.push_back(checkpoint_name(step));
}

void remove_folder(RetryingStorage& handle, const std::string& path) {
  ObjectStore* store = handle.storage().object_store();
  if (store == nullptr) return remove_trees(handle, {path});
  std::vector<std::string> keys;
  for (ObjectInfo& object : store->list_keys(join_path(path, ""))) {
    keys.push_back(std::move(object.key));
  }
  remove_keys(handle, std::move(keys));
}

class ForeignRemoval {
 public:
  ForeignRemoval(const Env& env, Plan& plan)
      : env_(env), handle_(env, {}, "removal helper"), storage_(handle_.storage()), plan_(plan) {}

  void remove(const std::vector<Folder>& expired) {
    make_kept_durable();
    // Reading what stays can take minutes, and a trainer may be saving over any of these.
    for (const Item& item : plan_.inventory.items) {
      const auto decision = plan_.decisions.find(item.name);
      if (decision == plan_.decisions.end() || !decision->second.is_relied_on) continue;
      if (item.layout == Origin::derail || is_unchanged(storage_, item.folder)) continue;
      throw Error(item.info.path + " changed meanwhile, so nothing is removed");
    }
    // Newest first, since links point back: if this stops, none is left without its target.
    std::vector<Hidden> hidden;
    try {
      for (const Folder& folder : expired | std::views::reverse) {
        if (!is_unchanged(storage_, folder)) {
          plan_.warnings.push_back(folder.path + " changed meanwhile, and was left");
        } else {
          hidden.push_back({base_name(folder.path), hide(folder)});
        }
      }
    } catch (const StorageError& error) {
      plan_.error = error.what();
    }
    if (storage_.file_system() != nullptr) sync_directory(handle_, plan_.inventory.directory);
    std::ranges::reverse(hidden);
    erase(hidden);
  }

 private:
  struct Hidden {
    std::string name;
    /// Where the rest of it is, if anywhere.
    std::string path;
  };

  /// The tool that wrote them may not have.
  void make_kept_durable() {
    FileSystem* system = storage_.file_system();
    if (system == nullptr) return;
    const auto sync_file = [&](const std::string& path) {
      const auto status = system->stat(path);
      if (status && status->kind == EntryKind::file) system->sync(path);
    };
    for (const Item& item : plan_.inventory.items) {
      if (!plan_.decisions.contains(item.name) || plan_.expires(item)) continue;
      const Folder folder = files_of(storage_, item);
      for (const auto& [name, file] : folder.files) sync_file(folder.path_of(name));
      for (const std::string& name : folder.directories) system->sync(folder.path_of(name));
      if (!folder.is_single_file()) system->sync(folder.path);
    }
    for (const std::string_view name : {kEvalFileName, kDeepSpeedLatestFile, kIterationFile}) {
      sync_file(join_path(plan_.inventory.directory, name));
    }
    system->sync(plan_.inventory.directory);
  }

  /// Stops it looking like a checkpoint, and returns where the rest of it is now, if anywhere.
  std::string hide(const Folder& folder) {
    FileSystem* system = storage_.file_system();
    if (system == nullptr) {
      std::vector<std::string> keys;
      for (const std::string& name : completion_marks(folder)) keys.push_back(folder.path_of(name));
      remove_keys(handle_, std::move(keys));
      return folder.is_single_file() ? "" : folder.path;
    }
    if (folder.is_single_file()) {
      handle_.succeeds_unless(StorageCode::not_found, [&] { system->remove_file(folder.path); });
      return "";
    }
    std::string hidden = join_path(parent_path(folder.path),
                                   std::string(kRemovingPrefix) + to_hex(env_.tasks.unique_id()));
    move_if_there(handle_, folder.path, hidden);
    return hidden;
  }

  void erase(const std::vector<Hidden>& hidden) {
    std::vector<std::string> problems(hidden.size());
    handle_.share_out(hidden.size(), kFoldersPerHelper, [&](RetryingStorage& own, std::size_t at) {
      const auto& [name, path] = hidden[at];
      try {
        if (!path.empty()) remove_folder(own, path);
      } catch (const StorageError& error) {
        problems[at] =
            fmt::format("{} could not be deleted in full, and the rest of it is in {}: {}", name,
                        path, error.what());
      }
    });
    for (std::size_t at = 0; at < hidden.size(); ++at) {
      if (problems[at].empty()) {
        plan_.removed.push_back(hidden[at].name);
      } else {
        plan_.error = problems[at];
      }
    }
  }

  const Env& env_;
  RetryingStorage handle_;
  Storage& storage_;
  Plan& plan_;
};

void carry_out(const Env& env, const RetentionPolicy& policy, Trust trust, Plan& plan) {
  const auto storage = env.open_storage();
  bool has_ours = false;
  std::vector<Folder> others;
  for (const Item& item : plan.inventory.items) {
    if (!plan.expires(item)) continue;
    Folder folder = files_of(*storage, item);
    if (FileSystem* system = storage->file_system()) require_deletable(*system, folder);
    if (item.layout == Origin::derail && trust != Trust::names) {
      has_ours = true;
    } else {
      others.push_back(std::move(folder));
    }
  }
  if (has_ours) prune_ours(env, policy, plan);
  if (plan.error.empty() && !others.empty()) ForeignRemoval(env, plan).remove(others);
}

}  // namespace

Plan prune_any_layout(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                      Trust trust, PruneMode mode) {
  Plan plan = plan_retention(env, directory, policy, trust);
  if (!plan.error.empty()) return plan;
  if (mode == PruneMode::dry_run) {
    for (const Item& item : plan.inventory.items) {
      if (plan.expires(item)) plan.removed.push_back(item.name);
    }
    return plan;
  }
  try {
    carry_out(env, policy, trust, plan);
  } catch (const Error& error) {
    plan.error = error.what();
  }
  return plan;
}

}  // namespace derail
