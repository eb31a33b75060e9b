#pragma once

#include <string>
#include <utility>
#include <vector>

#include "model/checkpoint/store/store.h"

namespace derail {

/// `keys` are in order.
std::optional<std::uint64_t> size_among(const std::vector<ObjectInfo>& keys,
                                        const std::string& key);

/// The protocols for object stores. A save has keys of its own, and its manifest's key decides its
/// fate: the writer puts the manifest there, a pass puts a fence, and only the first succeeds.
/// Reading is in key_store.cc, and committing and removing in key_changes.cc.
class KeyStore final : public CheckpointStore {
 public:
  KeyStore(RetryingStorage& handle, std::string model_dir)
      : CheckpointStore(std::move(model_dir)), handle_(handle) {}

  Listing list() override;
  /// A listing of keys has looked into every candidate.
  void look_into(RetryingStorage& /*handle*/, Candidate& /*candidate*/) const override {}
  Candidate look_up(const std::string& name, Step step) override;
  Inspection inspect(RetryingStorage& handle, const Candidate& candidate) const override;

  void begin(const SaveId& save, bool /*is_first*/) override { verify_conditional_puts(save); }
  std::string staging_folder(const SaveId& save) const override;
  void commit(const Manifest& manifest) override;

  void make_durable() override {}
  void retire(const Listing& listing, const Removal& removal, std::vector<Step>& retired) override;
  void erase() override;

 private:
  /// A save that is invisible, and whose files are still there.
  struct Retired {
    SaveId id;
    /// Its files and its notice.
    std::vector<std::string> keys;
    /// It had committed, and no put of a file can still land. Any other fence stays for good.
    bool fence_can_go = false;
  };

  std::string directory_of(const SaveId& save) const;
  std::string manifest_key(const SaveId& save) const;
  std::vector<ObjectInfo> list_keys(const std::string& prefix);
  /// Relative to `directory`.
  std::vector<ObjectInfo> keys_under(const std::string& directory);
  Candidate sort_keys(const std::string& name, Step step, std::vector<ObjectInfo> keys);

  /// Without them, a fence and a commit of `save` could overwrite each other.
  void verify_conditional_puts(const SaveId& save);
  bool has_files(const Manifest& manifest);
  Retired& add_retired(const Listing& listing, const SaveId& save);
  void hide_all(const Listing& listing, const std::vector<SaveId>& saves);
  void hide(RetryingStorage& handle, const Candidate& candidate, Retired& save) const;

  RetryingStorage& handle_;
  std::vector<Retired> retired_;
  SaveUploads uploads_;
};

}  // namespace derail
