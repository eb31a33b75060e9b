#include "props/harness/workers.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <vector>

#include "model/env/error.h"
#include "model/os/descriptor.h"
#include "model/os/exec.h"
#include "model/os/interrupts.h"
#include "model/os/process.h"

namespace derail::props {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kMostJobs = 1024;
constexpr std::uint64_t kNoItem = -1;
constexpr auto kFlushEvery = 200ms;
/// After this many runs, a child gives back what a rare large one left free.
constexpr std::uint64_t kTrimEvery = 1000;
/// How long a child has to end by itself after Ctrl-C.
constexpr auto kGrace = 2s;

/// In memory that parent and children share.
struct Shared {
  struct alignas(64) Slot {
    std::atomic<std::uint64_t> item = kNoItem;
    std::atomic<Clock::time_point> last_sign_of_life;
  };
  std::atomic<std::uint64_t> next_item = 0;
  std::atomic<bool> stop = false;
  Slot slots[kMostJobs];
};

[[noreturn]] void fail(std::string_view what) {
  throw Error(fmt::format("cannot {}: {}", what, error_text(errno)));
}

/// Only one thread of a simulation runs at a time, and the baton passes faster on one core.
void pin_to_core(int first_core, int slot) {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  for (int core = first_core, skip = slot;; core = (core + 1) % CPU_SETSIZE) {
    if (CPU_ISSET(core, &allowed) && skip-- == 0) {
      CPU_ZERO(&allowed);
      CPU_SET(core, &allowed);
      ::sched_setaffinity(0, sizeof allowed, &allowed);
      return;
    }
  }
}

class ChildWorker final : public Worker {
 public:
  ChildWorker(const WorkPlan& plan, Shared& shared, int slot, int pipe)
      : plan_(plan), shared_(shared), slot_(shared.slots[slot]), pipe_(pipe) {}

  /// Anything but a UsageError ends the child as a crash.
  [[noreturn]] void serve() noexcept {
    // With an arena for each thread, every arena would grow to fit the largest run.
    ::mallopt(M_ARENA_MAX, 1);
    try {
      if (plan_.prepare) plan_.prepare();
      while (keep_going()) {
        const std::uint64_t item = shared_.next_item++;
        if (item >= plan_.items) break;
        slot_.item = item;
        plan_.work(item, *this);
      }
      if (plan_.flush) plan_.flush(*this);
    } catch (const UsageError& error) {
      write_line(Json{{"refused", error.what()}});
    }
    slot_.item = kNoItem;
    ::_exit(0);
  }

  bool keep_going() override {
    if (++signs_of_life_ % kTrimEvery == 0) ::malloc_trim(0);
    const auto now = Clock::now();
    slot_.last_sign_of_life = now;
    if (plan_.flush && now >= next_flush_) {
      next_flush_ = now + kFlushEvery;
      plan_.flush(*this);
    }
    return !shared_.stop;
  }

  void send(const Json& message) override { write_line(Json{{"message", message}}); }

 private:
  void write_line(const Json& line) const {
    const std::string text = dump_json(line) + "\n";
    for (std::string_view rest = text; !rest.empty();) {
      const ssize_t written = ::write(pipe_, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) ::_exit(1);
      rest.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }

  const WorkPlan& plan_;
  Shared& shared_;
  Shared::Slot& slot_;
  int pipe_;
  std::uint64_t signs_of_life_ = 0;
  Clock::time_point next_flush_ = Clock::now() + kFlushEvery;
};

class Supervisor {
 public:
  explicit Supervisor(const WorkPlan& plan)
      : plan_(plan),
        children_(std::min<std::uint64_t>(std::min(plan.jobs, kMostJobs), plan.items)),
        first_core_(std::max(0, ::sched_getcpu())) {
    void* memory =
        ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) fail("map shared memory");
    shared_ = new (memory) Shared;
  }
  Supervisor(const Supervisor&) = delete;

  ~Supervisor() {
    for (Child& child : children_) {
      if (child.pid < 0) continue;
      ::kill(child.pid, SIGKILL);
      reap(child);
    }
    ::munmap(shared_, sizeof(Shared));
  }

  void run() {
    const auto started = Clock::now();
    std::optional<Clock::time_point> give_up_at;
    for (std::size_t slot = 0; slot < children_.size(); ++slot) start(slot);
    while (std::ranges::any_of(children_, [](const Child& child) { return child.pid > 0; })) {
      read_pipes();
      const auto now = Clock::now();
      if (interrupted() && !give_up_at) give_up_at = now + kGrace;
      if (give_up_at || (plan_.time_limit && now - started >= *plan_.time_limit)) {
        shared_->stop = true;
      }
      if (give_up_at && now > *give_up_at) return;
      kill_hung(now);
    }
  }

 private:
  struct Child {
    pid_t pid = -1;
    Descriptor pipe;
    std::string partial_line;
    bool hung = false;
  };

  void start(std::size_t slot) {
    Pipe pipe;
    shared_->slots[slot].item = kNoItem;
    shared_->slots[slot].last_sign_of_life = Clock::now();
    const pid_t pid = fork_child("a worker", [&]() -> int {
      // The parent decides what these mean, and stdout is its alone.
      std::signal(SIGINT, SIG_IGN);
      std::signal(SIGTERM, SIG_IGN);
      ::dup2(STDERR_FILENO, STDOUT_FILENO);
      pin_to_core(first_core_, static_cast<int>(slot));
      ChildWorker(plan_, *shared_, static_cast<int>(slot), pipe.write.get()).serve();
    });
    children_[slot] = {pid, std::move(pipe.read)};
  }

  void read_pipes() {
    std::vector<pollfd> pipes;
    pipes.reserve(children_.size());
    for (const Child& child : children_) pipes.push_back({child.pipe.get(), POLLIN, 0});
    if (::poll(pipes.data(), pipes.size(), /*timeout=*/50) <= 0) return;
    for (std::size_t slot = 0; slot < pipes.size(); ++slot) {
      if (pipes[slot].revents == 0) continue;
      char block[1 << 16];
      const ssize_t count = ::read(pipes[slot].fd, block, sizeof block);
      if (count > 0) take_lines(children_[slot], {block, static_cast<std::size_t>(count)});
      if (count == 0) on_end(slot);
    }
  }

  void take_lines(Child& child, std::string_view bytes) {
    for (auto end = bytes.find('\n'); end != std::string_view::npos; end = bytes.find('\n')) {
      child.partial_line.append(bytes.substr(0, end));
      bytes.remove_prefix(end + 1);
      const Json line = parse_json(std::exchange(child.partial_line, {}), "a worker's message");
      if (line.contains("refused")) throw UsageError(line["refused"].get<std::string>());
      if (!plan_.on_message(line["message"])) shared_->stop = true;
    }
    child.partial_line.append(bytes);
  }

  void on_end(std::size_t slot) {
    Child& child = children_[slot];
    const int status = reap(child);
    const std::uint64_t item = shared_->slots[slot].item;
    if (status == 0 && item == kNoItem) return;
    const std::string how =
        child.hung            ? fmt::format("hung for {:g} s", plan_.hang_after.count() / 1e3)
        : WIFSIGNALED(status) ? fmt::format("died: {}", ::strsignal(WTERMSIG(status)))
                              : fmt::format("exited with status {}", WEXITSTATUS(status));
    if (item == kNoItem) throw Error(fmt::format("before its first run, a worker {}", how));
    if (!plan_.on_lost(item, how)) shared_->stop = true;
    if (!shared_->stop && shared_->next_item < plan_.items) start(slot);
  }

  void kill_hung(Clock::time_point now) {
    for (std::size_t slot = 0; slot < children_.size(); ++slot) {
      Child& child = children_[slot];
      const auto silence = now - shared_->slots[slot].last_sign_of_life.load();
      if (child.pid < 0 || silence < plan_.hang_after) continue;
      child.hung = true;
      ::kill(child.pid, SIGKILL);
    }
  }

  static int reap(Child& child) {
    const int status = reap_child(std::exchange(child.pid, -1));
    child.pipe = Descriptor();
    return status;
  }

  const WorkPlan& plan_;
  std::vector<Child> children_;
  int first_core_;
  Shared* shared_ = nullptr;
};

}  // namespace

void run_in_workers(const WorkPlan& plan) { Supervisor(plan).run(); }

}  // namespace derail::props
