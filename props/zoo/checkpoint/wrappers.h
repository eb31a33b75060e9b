#pragma once

// Stand-ins that pass every call on, so that a bug overrides only the one that it spoils.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/checkpoint/parts.h"
#include "model/checkpoint/store/store.h"
#include "model/env/storage.h"

namespace derail::props {

class WrappedStore : public CheckpointStore {
 public:
  WrappedStore(std::unique_ptr<CheckpointStore> real, RetryingStorage& handle)
      : CheckpointStore(real->model_dir()), real_(std::move(real)), handle_(handle) {}

  Listing list() override { return real_->list(); }
  void look_into(RetryingStorage& handle, Candidate& candidate) const override {
    real_->look_into(handle, candidate);
  }
  Candidate look_up(const std::string& name, Step step) override {
    return real_->look_up(name, step);
  }
  Inspection inspect(RetryingStorage& handle, const Candidate& candidate) const override {
    return real_->inspect(handle, candidate);
  }
  void begin(const SaveId& save, bool is_first) override { real_->begin(save, is_first); }
  std::string staging_folder(const SaveId& save) const override {
    return real_->staging_folder(save);
  }
  void commit(const Manifest& manifest) override { real_->commit(manifest); }
  void make_durable() override { real_->make_durable(); }
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override {
    real_->retire(listing, removal, retired);
  }
  void erase() override { real_->erase(); }

 protected:
  /// As shutil.rmtree does it: under its own name, in the order of the listing.
  void delete_in_place(const std::string& directory);

  std::unique_ptr<CheckpointStore> real_;
  RetryingStorage& handle_;
};

template <typename Store>
void wrap_store(ManagerParts& parts) {
  parts.open_store = [open = parts.open_store](RetryingStorage& handle,
                                               const std::string& model_dir) {
    return std::make_unique<Store>(open(handle, model_dir), handle);
  };
}

template <typename Kind>
class WrappedStorage : public Kind {
 public:
  explicit WrappedStorage(std::shared_ptr<Storage> real)
      : owner_(std::move(real)), real_(static_cast<Kind&>(*owner_)) {}

  std::optional<FileStatus> stat(const std::string& path) override { return real_.stat(path); }
  std::vector<Entry> list(const std::string& directory) override { return real_.list(directory); }
  std::unique_ptr<Reader> open(const std::string& path) override { return real_.open(path); }
  std::unique_ptr<Writer> create(const std::string& path) override { return real_.create(path); }

 protected:
  std::shared_ptr<Storage> owner_;
  Kind& real_;
};

class WrappedFileSystem : public WrappedStorage<FileSystem> {
 public:
  using WrappedStorage::WrappedStorage;
  std::unique_ptr<Writer> append(const std::string& path) override { return real_.append(path); }
  void make_directory(const std::string& path) override { real_.make_directory(path); }
  void rename(const std::string& from, const std::string& to) override { real_.rename(from, to); }
  void remove_file(const std::string& path) override { real_.remove_file(path); }
  void remove_directory(const std::string& path) override { real_.remove_directory(path); }
  void sync(const std::string& path) override { real_.sync(path); }
};

class WrappedObjectStore : public WrappedStorage<ObjectStore> {
 public:
  using WrappedStorage::WrappedStorage;
  void put_if_absent(const std::string& key, std::string_view bytes) override {
    real_.put_if_absent(key, bytes);
  }
  std::vector<ObjectInfo> list_keys(const std::string& prefix) override {
    return real_.list_keys(prefix);
  }
  std::vector<KeyFailure> remove_keys(std::span<const std::string> keys) override {
    return real_.remove_keys(keys);
  }
};

class WrappedWriter : public Writer {
 public:
  explicit WrappedWriter(std::unique_ptr<Writer> real) : real_(std::move(real)) {}
  std::size_t write(std::string_view bytes) override { return real_->write(bytes); }
  void sync() override { real_->sync(); }
  void close() override { real_->close(); }

 protected:
  std::unique_ptr<Writer> real_;
};

/// Leaves an object store as it is.
template <typename Wrapper>
void wrap_file_system(ManagerParts& parts) {
  parts.storage_handles = [](const StorageFactory& open) -> StorageFactory {
    return [open]() -> std::unique_ptr<Storage> {
      std::unique_ptr<Storage> real = open();
      if (real->file_system() == nullptr) return real;
      return std::make_unique<Wrapper>(std::move(real));
    };
  };
}

}  // namespace derail::props
