// The disk of the posix and nfs profiles, and the choice between profiles.

#include "sim/storage/disk.h"

#include <algorithm>

#include "model/env/files.h"
#include "model/text/words.h"
#include "sim/storage/object_disk.h"
#include "sim/storage/power_loss.h"
#include "sim/storage/unsynced_names.h"
#include "sim/storage/volume.h"

namespace derail::sim {
namespace {

std::vector<ListedPath> list_tree(const Tree& tree) {
  std::vector<ListedPath> paths;
  tree.walk([&](const std::string& path, InodeId id) {
    const Inode& inode = tree.inode(id);
    if (inode.kind == EntryKind::directory) {
      paths.push_back({path + '/', {}});
    } else if (inode.kind == EntryKind::symlink) {
      paths.push_back({path, "link to " + inode.target});
    } else {
      paths.push_back({path, counted(inode.contents.size(), "byte")});
    }
  });
  std::ranges::sort(paths, {}, &ListedPath::path);
  return paths;
}

class FileDisk final : public ObservedDisk {
 public:
  FileDisk(Scheduler& scheduler, bool is_nfs) : ObservedDisk(scheduler) {
    volume_->is_nfs = is_nfs;
  }

  std::unique_ptr<Storage> connect(int client) override {
    return open_volume(volume_, {*this, client});
  }
  std::unique_ptr<Storage> inspect() override { return open_volume(volume_, {}); }

  void lose_power() override {
    std::vector<Fate> fates = choose_fates(model().unsynced(), scheduler().choices());
    const std::vector<Point> changes = name_unsynced(model());
    scheduler().answers().decide_fates(changes, fates);
    const std::vector<std::string> losses = losses_among(changes, fates);
    model().lose_power(fates);
    ++volume_->boots;
    volume_->caches.clear();
    volume_->removed.clear();
    volume_->open_files.clear();
    volume_->silly_names.clear();
    reset_clocks();
    for (const std::string& loss : losses) {
      scheduler().record(EventKind::milestone, "not synced, and lost: " + loss);
    }
    announce(Change{ChangeKind::power_loss});
  }

  StorageSnapshot snapshot() const override {
    return {list_tree(model().visible()), list_tree(model().durable())};
  }

  std::unique_ptr<Storage> after_power_loss(
      const std::function<bool(const Operation&)>& keeps) const override {
    const Tree left = model().after_power_loss(fates_if(keeps));
    return open_volume(std::make_shared<Volume>(PosixModel(left)), {});
  }

  std::vector<std::string> name_losses(
      const std::function<bool(const Operation&)>& keeps) const override {
    return losses_among(name_unsynced(model()), fates_if(keeps));
  }

  std::vector<const Operation*> unsynced() const override {
    std::vector<const Operation*> operations;
    for (const Operation& operation : model().unsynced()) operations.push_back(&operation);
    return operations;
  }

  bool all_durable() const override {
    return model().unsynced().empty() && volume_->boot_that_dropped_writes != volume_->boots;
  }

  bool has_rotted(const std::string& path) const override {
    if (volume_->rotted.empty()) return false;
    const std::optional<InodeId> id = model().visible().resolve(path, true).inode;
    return id && holds_rot(*id);
  }

  Duration cache_lifetime(int client) const override {
    const auto cache = volume_->caches.find(client);
    return cache == volume_->caches.end() ? Duration() : cache->second.lifetime();
  }

  void plant_file(const std::string& path, std::string_view bytes) override {
    plant(path, {.contents = Contents(std::string(bytes))});
  }
  void plant_directory(const std::string& path) override {
    if (!model().visible().resolve(path, true).inode) plant(path, {.kind = EntryKind::directory});
  }
  void plant_symlink(const std::string& path, const std::string& target) override {
    plant(path, {.kind = EntryKind::symlink, .target = target});
  }

 private:
  PosixModel& model() const { return volume_->model; }

  std::vector<Fate> fates_if(const std::function<bool(const Operation&)>& keeps) const {
    std::vector<Fate> fates;
    for (const Operation& operation : model().unsynced()) {
      fates.push_back({keeps && keeps(operation) ? Fate::kept : Fate::lost});
    }
    return fates;
  }

  std::vector<std::string> losses_among(const std::vector<Point>& changes,
                                        std::span<const Fate> fates) const {
    const std::vector<bool> survives = model().survivors(fates);
    std::vector<Point> lost;
    for (std::size_t index = 0; index < changes.size(); ++index) {
      const bool is_cut =
          fates[index].kind != Fate::kept && model().unsynced()[index].kind == OperationKind::write;
      if (!survives[index] || is_cut) lost.push_back(changes[index]);
      if (survives[index] && is_cut) lost.back().call.insert(0, "part of ");
    }
    return list_changes(lost);
  }

  bool holds_rot(InodeId id) const {
    return volume_->rotted.contains(id) ||
           std::ranges::any_of(model().visible().inode(id).entries,
                               [&](const auto& entry) { return holds_rot(entry.second); });
  }

  void plant(const std::string& path, Inode inode) {
    plant_directory(parent_path(path));
    const Resolved found = model().visible().resolve(path, false);
    if (found.error || found.place.name.empty()) {
      throw StorageError(found.error.value_or(StorageCode::already_exists), "create", path);
    }
    model().link(found.place, model().make_inode(std::move(inode)));
    model().sync_all();
  }

  std::shared_ptr<Volume> volume_ = std::make_shared<Volume>();
};

}  // namespace

std::unique_ptr<Disk> make_disk(Profile profile, Scheduler& scheduler) {
  if (profile == Profile::object) return make_object_disk(scheduler);
  return std::make_unique<FileDisk>(scheduler, profile == Profile::nfs);
}

}  // namespace derail::sim
