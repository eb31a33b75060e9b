#include "model/checkpoint/store/retrying_storage.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>
#include <vector>

#include "model/env/probe.h"

namespace derail {
namespace {

// The work waits on storage more than on a core, so this does not follow the number of cores.
constexpr std::size_t kMaxHelpers = 15;

}  // namespace

bool Backoff::pause() {
  if (attempts_++ >= policy_.attempts) return false;
  probe<"storage: backing off">();
  tasks_.sleep(next_);
  next_ = std::min(2 * next_, policy_.longest_pause);
  return true;
}

RetryingStorage::RetryingStorage(const Env& env, const RetryPolicy& policy, std::string helper_name)
    : env_(env),
      policy_(policy),
      helper_name_(std::move(helper_name)),
      storage_(env.open_storage()) {}

void RetryingStorage::share_out(
    std::size_t count, std::size_t indices_per_helper,
    const std::function<void(RetryingStorage&, std::size_t index)>& work) {
  const std::size_t helper_count =
      helper_name_.empty() ? 0 : std::min(count / indices_per_helper, kMaxHelpers);
  std::vector<RetryingStorage> handles;
  handles.reserve(helper_count);
  while (handles.size() < helper_count) handles.emplace_back(env_, policy_);

  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto take_work = [&](RetryingStorage& handle) {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        work(handle, index);
      } catch (const Error&) {
        failures[index] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::unique_ptr<Task>> helpers;
    helpers.reserve(helper_count);
    for (RetryingStorage& handle : handles) {
      helpers.push_back(env_.tasks.spawn(helper_name_, [&] { take_work(handle); }));
    }
    take_work(*this);
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace derail
