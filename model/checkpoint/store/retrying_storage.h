#pragma once

// A storage handle, with the patience that real storage needs.

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "model/checkpoint/checkpoint.h"
#include "model/env/env.h"

namespace derail {

/// The pauses of one operation.
class Backoff {
 public:
  Backoff(Tasks& tasks, const RetryPolicy& policy)
      : tasks_(tasks), policy_(policy), next_(policy.first_pause) {}
  /// Sleeps before another attempt, or returns false if none is left.
  bool pause();

 private:
  Tasks& tasks_;
  RetryPolicy policy_;
  Duration next_;
  int attempts_ = 1;
};

/// Whether `error` says that no file has that path, or none that we may read.
inline bool is_out_of_reach(const StorageError& error) {
  return error.code() == StorageCode::not_found || error.code() == StorageCode::wrong_kind ||
         error.code() == StorageCode::denied;
}

/// For one task at a time, like the handle in it.
class RetryingStorage {
 public:
  /// With a `helper_name`, share_out may start tasks of that name.
  explicit RetryingStorage(const Env& env, const RetryPolicy& policy = {},
                           std::string helper_name = {});

  Storage& storage() const { return *storage_; }
  const Env& env() const { return env_; }
  Backoff backoff() const { return {env_.tasks, policy_}; }

  /// Calls `call` until it ends without a transient StorageError, or attempts run out.
  template <typename Call>
  auto retry(Call call) const {
    for (Backoff pauses = backoff();;) {
      try {
        return call();
      } catch (const StorageError& error) {
        if (!error.transient() || !pauses.pause()) throw;
      }
    }
  }

  /// Whether `call` ended well. It may fail with `code`, but with no other.
  template <typename Call>
  bool succeeds_unless(StorageCode code, Call call) const {
    try {
      retry(call);
      return true;
    } catch (const StorageError& error) {
      if (error.code() != code) throw;
      return false;
    }
  }

  /// Full storage, or a role that may only delete, is no reason to keep expired checkpoints.
  /// Returns whether `call` ended well.
  template <typename Call>
  static bool unless_writes_are_refused(Call call) {
    try {
      call();
      return true;
    } catch (const StorageError& error) {
      if (error.code() != StorageCode::no_space && error.code() != StorageCode::denied) throw;
      return false;
    }
  }

  /// Calls `work` for each index below `count`: here, and on a helper with a handle of its own for
  /// every `indices_per_helper` of them. Every index is tried; the first Error is thrown last.
  void share_out(std::size_t count, std::size_t indices_per_helper,
                 const std::function<void(RetryingStorage&, std::size_t index)>& work);

 private:
  Env env_;
  RetryPolicy policy_;
  std::string helper_name_;
  std::unique_ptr<Storage> storage_;
};

}  // namespace derail
