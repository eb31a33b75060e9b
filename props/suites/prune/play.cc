#include "props/suites/prune/play.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "model/checkpoint/foreign/prune.h"
#include "props/suites/prune/invariants.h"
#include "props/suites/prune/oracle.h"
#include "sim/storage/disk.h"

namespace derail::props::prune {
namespace {

constexpr const char* kPrunerName = "pruner";
constexpr int kPrunerMachine = 1;
/// Longer than caches live and than requests are late.
constexpr std::chrono::minutes kSettlingTime(2);

std::string top_name(std::string_view path) { return std::string(path.substr(0, path.find('/'))); }

class Play {
 public:
  Play(const Workload& workload, Run& run, const Pruner& pruner)
      : workload_(workload),
        run_(run),
        world_(run.world()),
        pruner_(pruner),
        storage_(world_.disk().inspect()) {
    for (const Save& save : workload.saves) {
      originals_[save.step] = files_of(workload, save);
      saves_[checkpoint_name_of(workload.tool, save.step)] = &save;
    }
    plant_directory(workload, world_);
    world_.disk().on_change([this](const sim::Change& change) { watch(change); });
  }
  Play(const Play&) = delete;
  ~Play() { world_.disk().on_change({}); }

  void prune_beside_writer() {
    world_.start_process("writer", kWriterMachine,
                         [this](const Env& env) { act_as_writer(workload_, *env.open_storage()); });
    prune(workload_.head_start);
  }

  void prune_in_peace() {
    if (run_.failed()) return;
    world_.faults().stop();
    world_.scheduler().sleep(kSettlingTime);
    prune(0);
    const Oracle oracle = judge(listing_);
    if (run_.excuse(Excuse::unsettled_while_unsure, !oracle.is_settled())) return;
    if (run_.excuse(Excuse::damage_cannot_be_seen, oracle.has(Health::unseen))) return;
    for (const auto& [name, save] : saves_) {
      if (oracle.health(save->step) != Health::whole) continue;
      if (run_.excuse(Excuse::damage_cannot_be_seen, oracle.may_seem_written_later(*save)))
        continue;
      // If the link is in one that should have gone, that one fails this.
      run_.check(kSurplusGoes, oracle.need_for(*save) || oracle.is_linked_to(*save), [&] {
        return fmt::format("{} is whole and nothing needs it, but it stayed", name);
      });
    }
  }

 private:
  Oracle judge(const Listing& listing) const {
    return {workload_, originals_, listing, once_unseen_};
  }

  void note_unseen() {
    const Oracle oracle = judge(listing_);
    for (const Save& save : workload_.saves) {
      const Health health = oracle.health(save.step);
      if (health == Health::unseen || health == Health::partial) once_unseen_.insert(save.step);
    }
  }

  void prune(std::int64_t turns_to_wait) {
    listing_ = read_listing(*storage_);
    once_unseen_.clear();
    note_unseen();
    had_whole_ = judge(listing_).has(Health::whole);
    world_.start_process(kPrunerName, kPrunerMachine, [this, turns_to_wait](const Env& env) {
      for (std::int64_t turn = 0; turn < turns_to_wait; ++turn) world_.yield();
      const RetentionPolicy policy{workload_.keep,
                                   workload_.best ? ExporterType::best : ExporterType::latest,
                                   workload_.best ? "loss" : "", false};
      pruner_(env, kModelDir, policy, workload_.skip_data ? Trust::structure : Trust::contents);
    });
    run_.run_processes();
  }

  void watch(const sim::Change& change) {
    has_dropped_pages_ |= change.kind == sim::ChangeKind::drop;
    if (change.kind == sim::ChangeKind::sync || run_.failed()) return;
    const Listing before = std::exchange(listing_, read_listing(*storage_));
    note_unseen();
    if (change.kind > sim::ChangeKind::rename || change.caller.process != kPrunerName) return;
    std::set<std::string> changed;
    Listing difference;
    std::ranges::set_symmetric_difference(before, listing_,
                                          std::inserter(difference, difference.end()));
    for (const auto& [path, bytes] : difference) changed.insert(top_name(path));
    for (const std::string& name : changed) {
      // The first is where a prune puts what it removes, and the second NFS's name for it.
      if (!name.starts_with(".derail-") && !name.starts_with(".nfs")) check_removal(name, before);
    }
  }

  void check_removal(const std::string& name, const Listing& before) {
    const bool is_checkpoint = saves_.contains(name);
    run_.check(kNothingElseChanges, is_checkpoint, [&] {
      return fmt::format("{} was changed, and is no checkpoint of the run", name);
    });
    // On an object store it goes in several requests.
    if (!is_checkpoint || !removing_.insert(name).second) return;
    const Save& save = *saves_.at(name);
    const Oracle oracle = judge(before);
    const bool whole = oracle.health(save.step) < Health::broken;
    if (!run_.excuse(Excuse::nothing_was_whole, !whole && !had_whole_)) {
      run_.check(kNothingElseChanges, whole,
                 [&] { return fmt::format("{} was removed, though it was not whole", name); });
    }
    check_unneeded(oracle.need_for(save), name, "");
    if (storage_->file_system() == nullptr) return;
    if (run_.excuse(Excuse::fsync_lost_data, has_dropped_pages_)) return;
    const Listing durable = read_listing(*world_.disk().after_power_loss());
    check_unneeded(judge(durable).need_for(save), name, "of what a power loss would leave, ");
  }

  void check_unneeded(const std::optional<Need>& need, const std::string& name,
                      std::string_view where) {
    for (const Invariant& invariant : {kNewestResumableStays, kBestStays, kNothingElseChanges}) {
      if (invariant.name == kBestStays.name && !workload_.best) continue;
      run_.check(invariant, !need || need->invariant.name != invariant.name, [&] {
        return fmt::format("{} was removed, though {}it {}", name, where, need->reason);
      });
    }
  }

  const Workload& workload_;
  Run& run_;
  sim::World& world_;
  const Pruner& pruner_;
  std::unique_ptr<Storage> storage_;
  Originals originals_;
  /// By the name of their checkpoints.
  std::map<std::string, const Save*> saves_;
  /// As of the latest change.
  Listing listing_;
  /// When this prune began. Without one, nothing shows which files a checkpoint should have.
  bool had_whole_ = false;
  bool has_dropped_pages_ = false;
  std::set<Step> once_unseen_;
  std::set<std::string> removing_;
};

}  // namespace

void reference_pruner(const Env& env, const std::string& directory, const RetentionPolicy& policy,
                      Trust trust) {
  const Plan plan = prune_any_layout(env, directory, policy, trust, PruneMode::remove);
  if (!plan.error.empty()) throw Error(plan.error);
}

void play(const Workload& workload, Run& run, const Pruner& pruner) {
  run.world().scheduler().use_fibers();
  Play whole(workload, run, pruner);
  whole.prune_beside_writer();
  whole.prune_in_peace();
}

}  // namespace derail::props::prune
