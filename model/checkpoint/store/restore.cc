#include "model/checkpoint/store/restore.h"

#include <fmt/format.h>

#include <ranges>
#include <set>
#include <utility>

#include "model/checkpoint/store/agreement.h"
#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/snapshot.h"
#include "model/checkpoint/store/streams.h"
#include "model/env/at_exit.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

/// How often the chosen checkpoint may be pruned by another process before a restore gives up.
constexpr int kMaxVanishings = 8;

class HeldPin final : public Pin {
 public:
  HeldPin(std::shared_ptr<ManagerState> manager, Step step)
      : manager_(std::move(manager)), info_{.step = step} {
    manager_->locks.add_pin(step);
  }
  HeldPin(const HeldPin&) = delete;
  ~HeldPin() override {
    if (manager_->locks.drop_pin(info_.step)) manager_->request_pass();
  }
  const CheckpointInfo& checkpoint() const override { return info_; }
  void describe(const CheckpointInfo& info) { info_ = info; }

 private:
  std::shared_ptr<ManagerState> manager_;
  CheckpointInfo info_;
};

bool is_complete(const Inspection& inspection) {
  return inspection.entry && inspection.entry->state == EntryState::complete;
}

/// Rank 0's choice of what all ranks read.
class Chooser {
 public:
  Chooser(std::shared_ptr<ManagerState> manager, const Env& env, const RestoreOptions& options)
      : manager_(std::move(manager)),
        handle_(env, manager_->options.retry),
        options_(options),
        directory_(options.path.empty() ? manager_->options.model_dir : options.path) {}

  /// Nothing if there is no checkpoint.
  std::optional<Inspection> choose() {
    pin_.reset();
    if (options_.step) return choose_step(*options_.step);
    if (!options_.path.empty()) {
      Inspection itself = inspect_path(handle_, directory_);
      if (itself.entry && itself.entry->state != EntryState::no_manifest) {
        require_complete(itself, directory_);
        return itself;
      }
    }
    return choose_latest();
  }

  /// The last choice could not be read. Throws `error` if there can be no other.
  void reject(const CheckpointDamaged& error) {
    if (!tried_) throw CheckpointDamaged(error);
    rejected_.insert(*tried_);
    if (first_problem_.empty()) first_problem_ = error.what();
    warnings_ += fmt::format("{}. Falling back to an older checkpoint.\n", error.what());
  }

  /// What was passed over since the last call, a line for each.
  std::string take_warnings() { return std::exchange(warnings_, {}); }

 private:
  bool can_pin() const {
    return directory_ == manager_->options.model_dir && !options_.open_storage;
  }

  Inspection choose_step(Step step) {
    const std::string path = join_path(directory_, checkpoint_name(step));
    Pinned found = can_pin() ? pin_step(manager_, handle_, step)
                             : Pinned{nullptr, inspect_path(handle_, path)};
    require_complete(found.inspection, path);
    pin_ = std::move(found.pin);
    return std::move(found.inspection);
  }

  std::optional<Inspection> choose_latest() {
    const auto store = manager_->parts.open_store(handle_, directory_);
    std::optional<CheckpointInfo> latest;
    Inspection chosen;
    const auto open_latest = [&](const Survey& survey, const Listing& listing) {
      pin_.reset();
      latest.reset();
      for (const CheckpointInfo& offered : manager_->parts.offered(survey)) {
        if (!rejected_.contains(id_of(offered))) latest = offered;
      }
      if (!latest) return true;
      if (can_pin()) pin_ = std::make_unique<HeldPin>(manager_, latest->step);
      chosen = store->inspect(handle_, listing.of(latest->step));
      if (is_complete(chosen) && id_of(chosen.entry->info) == id_of(*latest)) return true;
      probe<"restore: the chosen save goes before it is opened">();
      return false;
    };
    const Need need = rejected_.empty() ? Need::latest : Need::all;
    note_passed_over(survey_snapshot(handle_, *store, need, open_latest), latest);
    if (!latest) return std::nullopt;
    tried_ = id_of(*latest);
    return chosen;
  }

  /// Throws if `latest` will not do, or nothing.
  void note_passed_over(const Survey& survey, const std::optional<CheckpointInfo>& latest) {
    for (const SurveyEntry& entry : survey.entries | std::views::reverse) {
      const CheckpointInfo& info = entry.info;
      const bool may_be_later = !latest || (info.sequence > 0 ? info.sequence > latest->sequence
                                                              : info.step > latest->step);
      // Training on from an older checkpoint would throw away good work.
      if (entry.state == EntryState::newer_format && may_be_later) throw UsageError(entry.problem);
      const bool damaged = entry.state == EntryState::damaged;
      if (damaged && first_problem_.empty()) first_problem_ = entry.problem;
      const bool worth_a_word = (damaged && (may_be_later || info.sequence == 0)) ||
                                (entry.state == EntryState::no_manifest && may_be_later);
      if (worth_a_word && warned_.insert(entry.name).second) {
        warnings_ += fmt::format("passing over {}: {}\n", entry.name, entry.problem);
      }
    }
    if (!latest && !first_problem_.empty()) {
      throw CheckpointDamaged(fmt::format("{}: no checkpoint in it can be restored. The first: {}",
                                          directory_, first_problem_));
    }
    if (!latest && !options_.path.empty()) {
      throw UsageError(fmt::format("{}: it is no checkpoint, and holds none", directory_));
    }
  }

  std::shared_ptr<ManagerState> manager_;
  RetryingStorage handle_;
  const RestoreOptions& options_;
  std::string directory_;
  std::unique_ptr<Pin> pin_;
  /// Set only when an older checkpoint would do.
  std::optional<SaveId> tried_;
  std::set<SaveId> rejected_;
  std::set<std::string> warned_;
  std::string warnings_;
  std::string first_problem_;
};

/// Splits off what comes before the first NUL, which no path holds.
std::string take_field(std::string_view& message) {
  const std::string_view field = message.substr(0, message.find('\0'));
  message.remove_prefix(field.size() + 1);
  return std::string(field);
}

}  // namespace

std::optional<CheckpointInfo> restore_checkpoint(const std::shared_ptr<ManagerState>& manager,
                                                 const CheckpointManager::ReadFiles& read,
                                                 const RestoreOptions& options) {
  const Env& own = manager->env;
  const Env env{own.peers, own.tasks, own.log,
                options.open_storage ? options.open_storage : own.open_storage};
  std::optional<Chooser> chooser;
  if (manager->rank == 0) chooser.emplace(manager, env, options);
  // What the last choice failed with, for rank 0 to weigh when it chooses again.
  std::optional<CheckpointDamaged> damage;
  std::set<std::string> vanished;

  for (;;) {
    const auto choices = agree(env.peers, "checkpoint: choose", "restoring", [&]() -> std::string {
      if (!chooser) return "";
      const AtExit warn([&] {
        for (const auto line : chooser->take_warnings() | std::views::split('\n')) {
          if (!line.empty()) env.log.warn(std::string(line.begin(), line.end()));
        }
      });
      if (damage) chooser->reject(*std::exchange(damage, {}));
      const auto choice = chooser->choose();
      if (!choice) return "";
      return choice->entry->info.path + '\0' + choice->manifest_path + '\0' + choice->manifest_text;
    });
    std::string_view choice = choices.front();
    if (choice.empty()) return std::nullopt;
    const ReaderSource source{take_field(choice), take_field(choice), std::string(choice),
                              manager->rank != 0, manager->parts.block_is_intact};
    try {
      CheckpointInfo info;
      agree(env.peers, "checkpoint: files read", "restoring " + base_name(source.path), [&] {
        const auto reader = make_reader(RetryingStorage(env, manager->options.retry), source);
        info = reader->info();
        if (read) read(*reader);
        return std::string();
      });
      return info;
    } catch (const CheckpointDamaged& error) {
      probe<"restore: falling back past damage">();
      damage = error;
    } catch (const CheckpointGone&) {
      // If rank 0 chooses it again, it is only the other rank that cannot see it.
      const bool again = !vanished.insert(std::string(choice.substr(0, kManifestHeadBytes))).second;
      if (again || vanished.size() > kMaxVanishings) throw;
    }
  }
}

Pinned pin_step(const std::shared_ptr<ManagerState>& manager, RetryingStorage& handle, Step step) {
  // Held first and checked second: the other way round, a pass could come in between.
  auto pin = std::make_unique<HeldPin>(manager, step);
  if (handle.storage().file_system() != nullptr) {
    // A symlink is no checkpoint of this directory, and nothing here could keep its target.
    const std::string path = join_path(manager->options.model_dir, checkpoint_name(step));
    refresh_lookups(handle, path);
    if (kind_of(handle, path) != EntryKind::directory) return {};
  }
  const auto store = manager->parts.open_store(handle, manager->options.model_dir);
  Inspection inspection = inspect_snapshot(handle, *store, checkpoint_name(step), step);
  if (!is_complete(inspection)) return {nullptr, std::move(inspection)};
  pin->describe(inspection.entry->info);
  return {std::move(pin), std::move(inspection)};
}

Inspection inspect_path(RetryingStorage& handle, const std::string& path) {
  if (handle.storage().file_system() != nullptr) refresh_lookups(handle, path);
  const std::string name = base_name(path);
  const auto store = open_store(handle, path.substr(0, path.rfind(name)));
  return inspect_snapshot(handle, *store, name, -1);
}

void require_complete(const Inspection& inspection, const std::string& path) {
  if (!inspection.entry) {
    throw CheckpointGone(fmt::format("{}: the checkpoint is gone, or never existed", path));
  }
  const SurveyEntry& entry = *inspection.entry;
  if (entry.state == EntryState::newer_format) throw UsageError(entry.problem);
  if (entry.state != EntryState::complete) throw CheckpointDamaged(entry.problem);
}

std::unique_ptr<CheckpointReader> open_again(RetryingStorage handle, const CheckpointInfo& found) {
  const std::string& path = found.path;
  Inspection inspection = inspect_path(handle, path);
  if (found.sequence != 0 && inspection.entry &&
      inspection.entry->state == EntryState::no_manifest) {
    probe<"corner: only someone else's files are left of a checkpoint">();
    inspection.entry.reset();
  }
  require_complete(inspection, path);
  return make_reader(std::move(handle), {inspection.entry->info.path, inspection.manifest_path,
                                         std::move(inspection.manifest_text)});
}

}  // namespace derail
