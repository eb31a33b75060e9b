// The calls of the posix and nfs profiles.

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "sim/storage/mount.h"
#include "sim/storage/open_listing.h"

namespace derail::sim {
namespace {

constexpr std::size_t kManyUnsynced = 32;

/// What readers and writers share: an inode that stays open whatever happens to its name.
class Opened {
 public:
  Opened(Mount& mount, InodeId inode, std::string path, std::optional<std::uint64_t> offset)
      : mount(mount),
        file{mount.connection().client(), inode, std::move(path), {}, offset},
        boot_(mount.volume().boots) {
    mount.add_open_file(file);
  }
  Opened(const Opened&) = delete;
  ~Opened() {
    // The kernel closes, and so sends, what a process leaves open. A power loss does not.
    if (!closed_ && boot_ == mount.volume().boots) send();
    release();
  }

  Request begin(std::string_view name, EffectSet effects) {
    Request request = mount.begin(name, file.path, effects);
    if (mount.over_nfs()) mount.connection().touch(Shared::machine, file.client, Access::write);
    if (closed_ || boot_ != mount.volume().boots) request.fail(StorageCode::io);
    return request;
  }
  bool is_stale() const { return mount.over_nfs() && mount.is_removed(file.inode); }
  void send() {
    if (file.unsent.empty()) return;
    mount.send(file);
    mount.connection().announce(ChangeKind::write, file.path);
  }
  void release() {
    if (!std::exchange(closed_, true)) mount.remove_open_file(file);
  }

  Mount& mount;
  OpenFile file;

 private:
  std::uint64_t boot_;
  bool closed_ = false;
};

/// As on Linux, the pages whose write-back failed are marked clean, and may be evicted.
[[noreturn]] void fail_write_back(Mount& mount, const Request& request, InodeId file,
                                  std::string_view path, StorageCode code) {
  mount.model().fail_sync(file, mount.connection().happens(Question::failed_fsync_evicts));
  mount.volume().boot_that_dropped_writes = mount.volume().boots;
  mount.connection().announce(ChangeKind::drop, path);
  request.fail(code);
}

void finish_sync(Mount& mount, const Request& request, InodeId id, std::string_view path) {
  const std::optional<StorageCode> refusal = request.refusal();
  if (refusal && mount.inode(id).kind == EntryKind::file) {
    fail_write_back(mount, request, id, path, *refusal);
  }
  request.fail_if_refused();
  mount.connection().touch(Shared::contents, id, Access::read);
  mount.connection().touch(Shared::progress, 0, Access::add);
  mount.model().sync(id);
  // Nobody syncs a directory that is being deleted, so a long run would pile up its unlinks.
  std::size_t& left = mount.volume().unsynced_after_tidying;
  left = std::min(left, mount.model().unsynced().size());
  if (mount.model().unsynced().size() > kManyUnsynced + 2 * left) {
    mount.model().forget_unreachable();
    left = mount.model().unsynced().size();
  }
  request.done();
  mount.connection().announce(ChangeKind::sync, path);
}

class FileReader final : public Reader {
 public:
  FileReader(Mount& mount, InodeId inode, const std::string& path)
      : opened_(mount, inode, path, 0), size_(mount.inode(inode).contents.size()) {}

  std::uint64_t size() const override { return size_; }
  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    const Request request = opened_.begin("read", {Effect::bit_rot});
    request.fail_if_refused();
    if (opened_.is_stale()) request.fail(StorageCode::stale);
    if (request.suffers(Effect::bit_rot)) opened_.mount.rot(opened_.file.inode, opened_.file.path);
    const std::size_t count = opened_.mount.inode(opened_.file.inode).contents.read(offset, into);
    request.done_with_bytes(count);
    return count;
  }

 private:
  Opened opened_;
  std::uint64_t size_;
};

class FileWriter final : public Writer {
 public:
  FileWriter(Mount& mount, InodeId inode, const std::string& path,
             std::optional<std::uint64_t> offset)
      : mount_(mount), opened_(mount, inode, path, offset) {}

  std::size_t write(std::string_view bytes) override {
    const Request request = opened_.begin("write", {Effect::enospc, Effect::short_write});
    request.fail_if_refused();
    if (request.suffers(Effect::short_write) && bytes.size() > 1) {
      bytes = bytes.substr(0, mount_.connection().pick(Question::short_write_bytes, bytes.size()));
    }
    opened_.file.unsent.append(bytes);
    // An NFS client may hold writes back until fsync or close.
    const bool sent =
        !mount_.over_nfs() || !mount_.connection().happens(Question::nfs_buffers_write);
    if (sent) mount_.send(opened_.file);
    request.done_with_bytes(bytes.size());
    if (sent) mount_.connection().announce(ChangeKind::write, opened_.file.path);
    return bytes.size();
  }

  void sync() override {
    const Request request = opened_.begin("fsync", {Effect::enospc});
    if (opened_.is_stale()) request.fail(StorageCode::stale);
    opened_.send();
    finish_sync(mount_, request, opened_.file.inode, opened_.file.path);
  }

  void close() override {
    const Request request = opened_.begin("close", {Effect::enospc, Effect::bit_rot});
    const bool lost = opened_.is_stale() && !opened_.file.unsent.empty();
    opened_.send();
    opened_.release();
    if (lost) request.fail(StorageCode::stale);
    if (const auto code = request.refusal()) {
      fail_write_back(mount_, request, opened_.file.inode, opened_.file.path, *code);
    }
    if (request.suffers(Effect::bit_rot)) mount_.rot(opened_.file.inode, opened_.file.path);
    request.done();
  }

 private:
  Mount& mount_;
  Opened opened_;
};

class FileHandle final : public FileSystem {
 public:
  FileHandle(std::shared_ptr<Volume> volume, Connection connection)
      : mount_(std::move(volume), connection) {}

  std::optional<FileStatus> stat(const std::string& path) override {
    const Request request = begin("stat", path);
    const std::optional<FileStatus> status = mount_.status(path);
    if (!status && mount_.model().visible().resolve(path, false).error == StorageCode::io) {
      request.fail(StorageCode::io);
    }
    request.done(status ? "" : "absent");
    return status;
  }

  std::string read_link(const std::string& path) override {
    const Request request = begin("stat", path);
    const Resolved found = mount_.resolve(path, false);
    if (!found.inode) request.fail(found.error.value_or(StorageCode::not_found));
    request.done();
    return mount_.inode(*found.inode).target;
  }

  std::vector<Entry> list(const std::string& directory) override {
    const Request request = begin("list", directory);
    const InodeId id = find(request, directory);
    if (!is_directory(id)) request.fail(StorageCode::wrong_kind);
    OpenListing listing(mount_.volume(), id);
    // Both halves depend on the directory's names.
    mount_.connection().touch(Shared::contents, id, Access::read);
    request.pause(kReaddir);
    mount_.connection().touch(Shared::contents, id, Access::read);
    mount_.revalidate(id);
    std::vector<Entry> entries = listing.finish(mount_.connection());
    mount_.connection().shuffle(entries);
    request.done();
    return entries;
  }

  std::unique_ptr<Reader> open(const std::string& path) override {
    const Request request = begin("open", path);
    const InodeId id = find(request, path);
    if (is_directory(id)) request.fail(StorageCode::wrong_kind);
    mount_.revalidate(id);
    request.done();
    return std::make_unique<FileReader>(mount_, id, path);
  }

  std::unique_ptr<Writer> create(const std::string& path) override {
    return open_to_write("create", path, 0);
  }

  std::unique_ptr<Writer> append(const std::string& path) override {
    return open_to_write("append", path, std::nullopt);
  }

  void make_directory(const std::string& path) override {
    const Request request = begin("mkdir", path, {Effect::enospc}, {Effect::lost_reply});
    const Resolved found = mount_.resolve_for_change(request, path, false);
    if (found.inode) request.fail(StorageCode::already_exists);
    add(found.place, EntryKind::directory);
    finish(request, {ChangeKind::create, path}, StorageCode::already_exists);
  }

  void rename(const std::string& from, const std::string& to) override {
    const std::string both = fmt::format("{} to {}", from, to);
    Resolved source = mount_.resolve_on_server(from, false);
    Resolved target = mount_.resolve_on_server(to, false);
    const bool replaces_file = target.inode && !is_directory(*target.inode);
    const Request request =
        begin("rename", both, {Effect::enospc},
              EffectSet{Effect::lost_reply} |
                  (replaces_file ? EffectSet{Effect::silly_rename} : EffectSet()));
    if (acts_on_earlier_lookup(from, to, source, target)) {
      source = mount_.resolve_as_earlier(request, from, source);
      target = mount_.resolve_as_earlier(request, to, target);
    } else {
      source = mount_.resolve_for_change(request, from, false);
      target = mount_.resolve_for_change(request, to, false);
    }
    if (source.place.name.empty() || target.place.name.empty()) request.fail(StorageCode::busy);
    if (!source.inode) request.fail(StorageCode::not_found);
    if (const auto code = refuse_rename(source, target)) request.fail(*code);
    if (target.inode && target.inode != source.inode) {
      const bool held_elsewhere =
          request.suffers(Effect::silly_rename) && !is_directory(*target.inode);
      if (held_elsewhere || mount_.holds_open(*target.inode)) {
        // The client moves the open file out of the way in a request of its own.
        mount_.rename_to_silly(target.place, to, held_elsewhere);
        mount_.mark_modified(target.place.directory);
        request.done("first moves the open file aside");
        mount_.connection().announce(ChangeKind::remove, to);
        return rename(from, to);
      }
      mount_.mark_removed(*target.inode);
    }
    mount_.model().rename(source.place, target.place);
    mount_.mark_modified(source.place.directory);
    mount_.mark_modified(target.place.directory);
    const bool soft_mount = request.suffers(Effect::lost_reply) &&
                            mount_.connection().happens(Question::nfs_soft_mount);
    finish(request, {ChangeKind::rename, from, to},
           soft_mount ? StorageCode::io : StorageCode::not_found);
  }

  void remove_file(const std::string& path) override {
    const Request request = begin("unlink", path, {}, {Effect::lost_reply, Effect::silly_rename});
    const Resolved found = mount_.resolve_for_change(request, path, false);
    if (!found.inode) request.fail(StorageCode::not_found);
    if (is_directory(*found.inode)) request.fail(StorageCode::wrong_kind);
    const bool is_silly = mount_.volume().silly_names.contains(*found.inode);
    const bool is_open = mount_.holds_open(*found.inode);
    if (is_silly && is_open) request.fail(StorageCode::busy);
    const bool held_elsewhere = request.suffers(Effect::silly_rename);
    if (!is_silly && (is_open || held_elsewhere)) {
      mount_.rename_to_silly(found.place, path, held_elsewhere);
    } else {
      remove(found);
    }
    finish(request, {ChangeKind::remove, path}, StorageCode::not_found);
  }

  void remove_directory(const std::string& path) override {
    const Request request = begin("rmdir", path, {}, {Effect::lost_reply});
    const Resolved found = mount_.resolve_for_change(request, path, false);
    if (!found.inode) request.fail(StorageCode::not_found);
    if (!is_directory(*found.inode)) request.fail(StorageCode::wrong_kind);
    if (found.place.name.empty()) request.fail(StorageCode::busy);
    if (!mount_.inode(*found.inode).entries.empty()) request.fail(StorageCode::not_empty);
    remove(found);
    finish(request, {ChangeKind::remove, path}, StorageCode::not_found);
  }

  void sync(const std::string& path) override {
    const Request request = mount_.begin("fsync", path, {Effect::enospc});
    // Here it is the open that is stale, and no page is dropped.
    if (request.suffers(Effect::estale)) request.fail_if_refused();
    const InodeId id = find(request, path);
    mount_.revalidate(id);
    finish_sync(mount_, request, id, path);
  }

 private:
  /// Begins a call whose errors leave everything as it was.
  Request begin(std::string_view name, std::string_view path, EffectSet effects = {},
                EffectSet nfs_effects = {}) {
    Request request = mount_.begin(name, path, effects, nfs_effects);
    request.fail_if_refused();
    return request;
  }

  /// When a reply is lost the client sends the call again, and reports what the server says then.
  void finish(const Request& request, const Change& change, StorageCode second_answer) {
    const bool lost = request.suffers(Effect::lost_reply);
    if (!lost) request.done();
    mount_.connection().announce(change.kind, change.path, change.new_path);
    if (lost) request.fail(second_answer);
  }

  bool is_directory(InodeId id) const { return mount_.kind_of(id) == EntryKind::directory; }

  InodeId find(const Request& request, const std::string& path) {
    const Resolved found = mount_.resolve(path, true);
    if (!found.inode) request.fail(found.error.value_or(StorageCode::not_found));
    return *found.inode;
  }

  InodeId add(const Place& place, EntryKind kind) {
    const InodeId id = mount_.model().make_inode({.kind = kind, .parent = place.directory});
    mount_.model().link(place, id);
    mount_.mark_modified(id);
    mount_.mark_modified(place.directory);
    return id;
  }

  void remove(const Resolved& found) {
    mount_.model().unlink(found.place);
    mount_.mark_removed(*found.inode);
    mount_.mark_modified(found.place.directory);
  }

  /// The kernel finds the directories of a rename first, and may stall before it acts in them. That
  /// shows only if a path has come to lead elsewhere meanwhile.
  bool acts_on_earlier_lookup(const std::string& from, const std::string& to,
                              const Resolved& source, const Resolved& target) {
    if (!mount_.connection().simulated()) return false;
    const auto is_current = [&](const std::string& path, const Resolved& earlier) {
      const Resolved now = mount_.resolve_on_server(path, false);
      return now.error == earlier.error && now.place == earlier.place;
    };
    if (is_current(from, source) && is_current(to, target)) return false;
    Scheduler& scheduler = mount_.connection().disk().scheduler();
    const auto drawn = static_cast<std::int64_t>(scheduler.choices().pick(2, ChoiceKind::outcome));
    if (scheduler.answer(Question::rename_stalls, drawn) == 0) return false;
    scheduler.record(EventKind::fault,
                     fmt::format("had looked up {} and {} before it stalled", from, to));
    return true;
  }

  /// Whether `inner` is the directory `outer`, or under it.
  bool is_within(InodeId inner, InodeId outer) const {
    const Tree& tree = mount_.model().visible();
    while (inner != outer && inner != kRootInode) inner = tree.inode(inner).parent;
    return inner == outer;
  }

  std::optional<StorageCode> refuse_rename(const Resolved& source, const Resolved& target) const {
    if (source.inode == target.inode) return std::nullopt;
    if (is_within(target.place.directory, *source.inode)) return StorageCode::io;  // EINVAL
    if (!target.inode) return std::nullopt;
    if (is_within(source.place.directory, *target.inode)) return StorageCode::not_empty;
    if (is_directory(*source.inode) != is_directory(*target.inode)) return StorageCode::wrong_kind;
    if (!mount_.inode(*target.inode).entries.empty()) return StorageCode::not_empty;
    return std::nullopt;
  }

  std::unique_ptr<Writer> open_to_write(std::string_view name, const std::string& path,
                                        std::optional<std::uint64_t> offset) {
    const Request request = begin(name, path, {Effect::enospc});
    const Resolved found = mount_.resolve_for_change(request, path, true);
    if (path.ends_with('/') || (found.inode && is_directory(*found.inode))) {
      request.fail(StorageCode::wrong_kind);
    }
    const InodeId id = found.inode ? *found.inode : add(found.place, EntryKind::file);
    mount_.revalidate(id);
    const bool truncates = offset && mount_.inode(id).contents.size() > 0;
    if (truncates) {
      mount_.model().truncate(id, 0);
      mount_.mark_modified(id);
    }
    request.done();
    if (truncates || !found.inode) {
      mount_.connection().announce(truncates ? ChangeKind::write : ChangeKind::create, path);
    }
    return std::make_unique<FileWriter>(mount_, id, path, offset);
  }

  Mount mount_;
};

}  // namespace

std::unique_ptr<FileSystem> open_volume(std::shared_ptr<Volume> volume, Connection connection) {
  return std::make_unique<FileHandle>(std::move(volume), connection);
}

}  // namespace derail::sim
