#include "model/checkpoint/store/key_ops.h"

#include <algorithm>
#include <span>

#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::size_t kBatchesPerHelper = 4;

/// If some keys fail, narrows `keys` to those and throws.
void remove_once(ObjectStore& objects, std::span<std::string>& keys) {
  std::vector<KeyFailure> failures = objects.remove_keys(keys);
  if (failures.empty()) return;
  probe<"prune: a batch delete failed for some keys">();
  keys = keys.first(std::min(failures.size(), keys.size()));
  for (std::size_t index = 0; index < keys.size(); ++index) {
    keys[index] = std::move(failures[index].key);
  }
  // A store's internal error for one key is worth another try.
  const StorageCode code = failures.front().code;
  throw StorageError(code == StorageCode::io ? StorageCode::busy : code, "delete", keys.front(),
                     code == StorageCode::io ? "the store failed to delete it" : "");
}

}  // namespace

void remove_keys(RetryingStorage& handle, std::vector<std::string> keys) {
  constexpr std::size_t kBatch = ObjectStore::kMaxKeysPerDelete;
  const std::size_t batches = (keys.size() + kBatch - 1) / kBatch;
  handle.share_out(batches, kBatchesPerHelper, [&](RetryingStorage& own, std::size_t index) {
    auto batch = std::span(keys).subspan(index * kBatch);
    batch = batch.first(std::min(batch.size(), kBatch));
    own.retry([&] { remove_once(*own.storage().object_store(), batch); });
  });
}

}  // namespace derail
