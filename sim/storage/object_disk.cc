#include "sim/storage/object_disk.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <stdexcept>
#include <utility>

#include "model/env/probe.h"
#include "model/text/words.h"
#include "sim/storage/connection.h"

namespace derail::sim {
namespace {

using std::chrono::milliseconds;

/// S3's, OSS's, and two that are small enough for a short run to need several pages.
constexpr std::array<std::int64_t, 4> kPageSizes{1000, 100, 5, 2};
constexpr std::array<std::int64_t, 5> kLatenessMs{1, 100, 1500, 8000, 40'000};
constexpr EffectSet kAnyRequest{Effect::eio, Effect::slow_down, Effect::timeout};
constexpr EffectSet kAnyChange = kAnyRequest | EffectSet{Effect::lost_reply, Effect::lands_later};

struct Object {
  std::shared_ptr<const std::string> bytes;
  std::int64_t modified_ns = 0;
  /// The entity tag: new with every put.
  std::uint64_t version = 0;
  bool rotted = false;
};

struct LatePut {
  std::string key;
  Object object;
  bool only_if_absent = false;
};

struct Bucket {
  std::map<std::string, Object, std::less<>> objects;
  std::uint64_t puts = 0;
  /// 0 until the first listing.
  std::size_t page_size = 0;
  std::list<LatePut> on_their_way;

  /// False if the put was conditional and the key is taken.
  bool put(const std::string& key, Object object, bool only_if_absent) {
    if (only_if_absent && objects.contains(key)) return false;
    object.version = ++puts;
    objects[key] = std::move(object);
    return true;
  }
};

std::string prefix_of(const std::string& directory) {
  return directory.empty() || directory.ends_with('/') ? directory : directory + '/';
}

void touch_key(const Connection& connection, const std::string& key) {
  connection.touch_name(0, key, Access::write);
  connection.touch(Shared::listing, 0, Access::add);
}

/// One handle's calls, which its readers and writers make too.
class ObjectHandle final : public ObjectStore {
 public:
  ObjectHandle(std::shared_ptr<Bucket> bucket, Connection connection)
      : bucket_(std::move(bucket)), connection_(connection) {}

  std::optional<FileStatus> stat(const std::string& key) override {
    const Request request = begin("stat", key, kAnyRequest);
    const Object* object = find(key);
    request.done(object ? "" : "absent");
    if (!object) return std::nullopt;
    return FileStatus{EntryKind::file,
                      object->bytes->size(),
                      object->modified_ns,
                      {},
                      std::to_string(object->version)};
  }

  std::vector<Entry> list(const std::string& directory) override {
    const std::string prefix = prefix_of(directory);
    std::vector<Entry> entries;
    list_pages(prefix, [&](const std::string& key, const Object&) {
      const std::size_t slash = key.find('/', prefix.size());
      const std::string name = key.substr(prefix.size(), slash - prefix.size());
      const bool is_file = slash == std::string::npos;
      if (!name.empty())
        entries.push_back({name, is_file ? EntryKind::file : EntryKind::directory});
      // '0' follows '/', so this skips the rest of the common prefix.
      return is_file ? key + '\0' : prefix + name + '0';
    });
    connection_.shuffle(entries);
    return entries;
  }

  std::vector<ObjectInfo> list_keys(const std::string& prefix) override {
    std::vector<ObjectInfo> keys;
    list_pages(prefix, [&](const std::string& key, const Object& object) {
      keys.push_back({key, object.bytes->size(), std::to_string(object.version)});
      return key + '\0';
    });
    return keys;
  }

  std::unique_ptr<Reader> open(const std::string& key) override;
  std::unique_ptr<Writer> create(const std::string& key) override;

  void put_if_absent(const std::string& key, std::string_view bytes) override {
    put(key, std::string(bytes), true);
  }

  std::vector<KeyFailure> remove_keys(std::span<const std::string> keys) override {
    if (keys.size() > kMaxKeysPerDelete) throw std::logic_error("too many keys for one delete");
    if (keys.empty()) return {};
    const std::string named =
        keys.size() == 1 ? keys[0] : fmt::format("{} and {} more", keys[0], keys.size() - 1);
    const Request request = begin("delete", named, kAnyChange | EffectSet{Effect::key_failure});
    if (request.suffers(Effect::lands_later)) {
      for (const std::string& key : keys) {
        land_later(ChangeKind::remove, key,
                   [key](Bucket& bucket) { return bucket.objects.erase(key) > 0; });
      }
      request.fail(StorageCode::timed_out);
    }
    std::vector<KeyFailure> failures;
    // A batch is not atomic, and has no order.
    const std::size_t first = connection_.pick(Question::first_key_deleted, keys.size());
    for (std::size_t index = 0; index < keys.size(); ++index) {
      const std::string& key = keys[(first + index) % keys.size()];
      touch_key(connection_, key);
      if (request.suffers(Effect::key_failure) &&
          (index == 0 || connection_.happens(Question::key_fails))) {
        const bool is_busy = connection_.happens(Question::key_is_busy);
        failures.push_back({key, is_busy ? StorageCode::busy : StorageCode::io});
      } else if (bucket_->objects.erase(key) > 0) {
        connection_.announce(ChangeKind::remove, key);
      }
    }
    if (request.suffers(Effect::lost_reply)) request.fail(StorageCode::timed_out);
    request.done(failures.empty() ? "" : counted(failures.size(), "key") + " failed");
    return failures;
  }

  void put(const std::string& key, std::string bytes, bool only_if_absent) {
    const Request request = begin("put", key, kAnyChange | EffectSet{Effect::bit_rot});
    const std::size_t size = bytes.size();
    const Object object{std::make_shared<const std::string>(std::move(bytes)),
                        connection_.clock_ns()};
    if (request.suffers(Effect::lands_later)) {
      std::list<LatePut>& late = bucket_->on_their_way;
      const auto entry = late.emplace(late.end(), key, object, only_if_absent);
      land_later(ChangeKind::write, key, [=](Bucket& bucket) {
        bucket.on_their_way.erase(entry);
        if (bucket.put(key, object, only_if_absent)) return true;
        probe<"object store: a late put finds its key taken">();
        return false;
      });
      request.fail(StorageCode::timed_out);
    }
    touch_key(connection_, key);
    if (!bucket_->put(key, object, only_if_absent)) request.fail(StorageCode::already_exists);
    const bool lost = request.suffers(Effect::lost_reply);
    if (!lost) request.done_with_bytes(size);
    connection_.announce(ChangeKind::write, key);
    if (request.suffers(Effect::bit_rot)) rot(key);
    if (!lost) return;
    // A client library that retries by itself then fails against its own first try.
    const bool retried = only_if_absent && connection_.happens(Question::put_is_resent);
    request.fail(retried ? StorageCode::already_exists : StorageCode::timed_out);
  }

  /// A ranged get, on condition that the object is still the one that was opened.
  std::size_t read(const std::string& key, std::uint64_t version, std::uint64_t offset,
                   std::span<char> into) {
    const Request request = begin("read", key, kAnyRequest | EffectSet{Effect::bit_rot});
    const Object* object = find(key);
    if (!object) request.fail(StorageCode::not_found);
    if (object->version != version) request.fail(StorageCode::stale);
    if (request.suffers(Effect::bit_rot)) rot(key);
    const std::size_t count = object->bytes->copy(into.data(), into.size(), offset);
    request.done_with_bytes(count);
    return count;
  }

 private:
  Request begin(std::string_view name, std::string_view key, EffectSet effects) {
    Request request(connection_, name, key, effects);
    request.fail_if_refused();
    return request;
  }

  Object* find(const std::string& key) const {
    connection_.touch_name(0, key, Access::read);
    const auto found = bucket_->objects.find(key);
    return found == bucket_->objects.end() ? nullptr : &found->second;
  }

  /// `take` returns the least key that may come next. Other tasks run between pages.
  template <typename Take>
  void list_pages(const std::string& prefix, const Take& take) {
    if (bucket_->page_size == 0 && connection_.simulated()) {
      bucket_->page_size = connection_.pick(Question::page_keys, kPageSizes);
    }
    std::string next = prefix;
    for (bool more = true; more;) {
      const Request request = begin("list", prefix, kAnyRequest);
      connection_.touch(Shared::listing, 0, Access::read);
      for (std::size_t count = 0;; ++count) {
        const auto found = bucket_->objects.lower_bound(next);
        more = found != bucket_->objects.end() && found->first.starts_with(prefix);
        if (!more || (connection_.simulated() && count == bucket_->page_size)) break;
        next = take(found->first, found->second);
      }
      request.done(more ? "more to come" : "");
    }
  }

  void rot(const std::string& key) {
    Object& object = *find(key);
    if (object.bytes->empty()) return;
    std::string bytes = *object.bytes;
    const std::uint64_t bit = connection_.pick(Question::rot_bit, bytes.size() * 8);
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
    object.bytes = std::make_shared<const std::string>(std::move(bytes));
    object.rotted = true;
    connection_.announce(ChangeKind::rot, key);
  }

  /// The request is on its way, so it lands even if its sender dies.
  void land_later(ChangeKind kind, const std::string& key, std::function<bool(Bucket&)> land) {
    ObservedDisk& disk = connection_.disk();
    const Caller caller = disk.scheduler().caller();
    const std::array sender{std::string(caller.process), std::string(caller.task),
                            std::string(caller.activity)};
    disk.scheduler().land_after(
        milliseconds(connection_.pick(Question::late_ms, kLatenessMs)), key,
        [&disk, bucket = bucket_, kind, key, sender, land = std::move(land)] {
          touch_key(Connection(disk, 0), key);
          if (!land(*bucket)) return;
          disk.scheduler().record(EventKind::fault,
                                  fmt::format("the {} of {} lands late",
                                              kind == ChangeKind::write ? "put" : "delete", key));
          disk.announce(Change{kind, key, {}, {sender[0], sender[1], sender[2]}});
        });
  }

  std::shared_ptr<Bucket> bucket_;
  Connection connection_;
};

class ObjectReader final : public Reader {
 public:
  ObjectReader(ObjectHandle& handle, std::string key, const Object& object)
      : handle_(handle),
        key_(std::move(key)),
        size_(object.bytes->size()),
        version_(object.version) {}

  std::uint64_t size() const override { return size_; }
  std::size_t read_at(std::uint64_t offset, std::span<char> into) override {
    if (offset >= size_ || into.empty()) return 0;
    return handle_.read(key_, version_, offset, into);
  }

 private:
  ObjectHandle& handle_;
  std::string key_;
  std::uint64_t size_;
  std::uint64_t version_;
};

class ObjectWriter final : public Writer {
 public:
  ObjectWriter(ObjectHandle& handle, std::string key) : handle_(handle), key_(std::move(key)) {}

  std::size_t write(std::string_view bytes) override {
    refuse_if_closed();
    bytes_.append(bytes);
    return bytes.size();
  }
  void sync() override {}
  void close() override {
    refuse_if_closed();
    closed_ = true;
    handle_.put(key_, std::move(bytes_), false);
  }

 private:
  void refuse_if_closed() const {
    if (closed_) throw StorageError(StorageCode::io, "put", key_, "the upload has ended");
  }

  ObjectHandle& handle_;
  std::string key_;
  std::string bytes_;
  bool closed_ = false;
};

std::unique_ptr<Reader> ObjectHandle::open(const std::string& key) {
  const Request request = begin("open", key, kAnyRequest);
  const Object* object = find(key);
  if (!object) request.fail(StorageCode::not_found);
  request.done();
  return std::make_unique<ObjectReader>(*this, key, *object);
}

std::unique_ptr<Writer> ObjectHandle::create(const std::string& key) {
  return std::make_unique<ObjectWriter>(*this, key);
}

class ObjectDisk final : public ObservedDisk {
 public:
  using ObservedDisk::ObservedDisk;

  std::unique_ptr<Storage> connect(int client) override {
    return std::make_unique<ObjectHandle>(bucket_, Connection(*this, client));
  }
  std::unique_ptr<Storage> inspect() override {
    return std::make_unique<ObjectHandle>(bucket_, Connection());
  }
  void lose_power() override {
    reset_clocks();
    announce(Change{ChangeKind::power_loss});
  }

  StorageSnapshot snapshot() const override {
    std::vector<ListedPath> paths;
    for (const auto& [key, object] : bucket_->objects) {
      paths.push_back({key, counted(object.bytes->size(), "byte")});
    }
    return {paths, paths};
  }

  std::unique_ptr<Storage> after_power_loss(
      const std::function<bool(const Operation&)>& /*keeps*/) const override {
    return std::make_unique<ObjectHandle>(std::make_shared<Bucket>(*bucket_), Connection());
  }
  std::vector<std::unique_ptr<Storage>> after_late_puts(std::string_view prefix) const override {
    std::vector<std::unique_ptr<Storage>> views;
    for (const auto& [key, object, only_if_absent] : bucket_->on_their_way) {
      if (!key.starts_with(prefix)) continue;
      auto copy = std::make_shared<Bucket>(*bucket_);
      if (!copy->put(key, object, only_if_absent)) continue;
      views.push_back(std::make_unique<ObjectHandle>(std::move(copy), Connection()));
    }
    return views;
  }
  std::vector<const Operation*> unsynced() const override { return {}; }
  bool all_durable() const override { return true; }
  std::vector<std::string> name_losses(
      const std::function<bool(const Operation&)>& /*keeps*/) const override {
    return {};
  }

  bool has_rotted(const std::string& path) const override {
    const std::string prefix = prefix_of(path);
    return std::ranges::any_of(bucket_->objects, [&](const auto& entry) {
      return entry.second.rotted && (entry.first == path || entry.first.starts_with(prefix));
    });
  }

  void plant_file(const std::string& path, std::string_view bytes) override {
    bucket_->put(path, {std::make_shared<const std::string>(bytes)}, false);
  }
  void plant_directory(const std::string& /*path*/) override {}
  void plant_symlink(const std::string& /*path*/, const std::string& /*target*/) override {}

 private:
  std::shared_ptr<Bucket> bucket_ = std::make_shared<Bucket>();
};

}  // namespace

std::unique_ptr<Disk> make_object_disk(Scheduler& scheduler) {
  return std::make_unique<ObjectDisk>(scheduler);
}

}  // namespace derail::sim
