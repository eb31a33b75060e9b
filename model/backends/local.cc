#include "model/backends/local.h"

#include <pthread.h>

#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <random>
#include <thread>

namespace derail {
namespace {

class ThreadTask final : public Task {
 public:
  ThreadTask(std::string name, std::function<void()> body) : thread_(std::move(body)) {
    constexpr std::size_t kLongestThreadName = 15;
    name.resize(std::min(name.size(), kLongestThreadName));
    pthread_setname_np(thread_.native_handle(), name.c_str());
  }

 private:
  std::jthread thread_;
};

class ThreadMonitor final : public Monitor {
 public:
  void lock() noexcept override { mutex_.lock(); }
  void unlock() noexcept override { mutex_.unlock(); }
  void wait() override {
    std::unique_lock held(mutex_, std::adopt_lock);
    changed_.wait(held);  // NOLINT(bugprone-spuriously-wake-up-functions): the caller loops
    held.release();
  }
  void notify_all() noexcept override { changed_.notify_all(); }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
};

class ThreadTasks final : public Tasks {
 public:
  std::unique_ptr<Task> spawn(std::string name, std::function<void()> body) override {
    return std::make_unique<ThreadTask>(std::move(name), std::move(body));
  }
  std::unique_ptr<Monitor> make_monitor() override { return std::make_unique<ThreadMonitor>(); }
  Duration now() override { return std::chrono::steady_clock::now().time_since_epoch(); }
  void sleep(Duration duration) override { std::this_thread::sleep_for(duration); }
  std::uint64_t unique_id() override {
    std::random_device entropy;
    return std::uniform_int_distribution<std::uint64_t>()(entropy);
  }
};

class StderrLog final : public Log {
 public:
  void write(Severity severity, std::string_view message) noexcept override {
    const char* label = severity == Severity::error     ? "error: "
                        : severity == Severity::warning ? "warning: "
                                                        : "";
    std::fprintf(stderr, "derail: %s%.*s\n", label, static_cast<int>(message.size()),
                 message.data());
  }
};

class NoPeers final : public Peers {
 public:
  int rank() const override { return 0; }
  int world_size() const override { return 1; }
  std::vector<std::string> exchange(std::string_view /*purpose*/, std::string message) override {
    return {std::move(message)};
  }
};

}  // namespace

Tasks& thread_tasks() {
  static ThreadTasks tasks;
  return tasks;
}

Log& stderr_log() {
  static StderrLog log;
  return log;
}

Peers& no_peers() {
  static NoPeers peers;
  return peers;
}

}  // namespace derail
