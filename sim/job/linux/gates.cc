#include "sim/job/linux/gates.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ranges>

#include "model/env/error.h"
#include "model/os/process.h"
#include "sim/process/linux/tracee.h"
#include "sim/strategy/split_mix.h"

namespace derail::sim::job {
namespace {

constexpr std::array<std::string_view, 7> kNotes = {"step",     "fails", "refused", "edited",
                                                    "backward", "apply", "draw"};
constexpr off_t kOutputShownBytes = 4000;

std::string read_rest(const Descriptor& file) {
  std::string text;
  std::array<char, 1 << 14> block;
  for (ssize_t count = 0; (count = ::read(file.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
  }
  return text;
}

}  // namespace

Gates::Gates(const Servers& servers, RunFiles& files, const Launch& launch, Listener listener)
    : files_(files),
      isolator_(servers.allows_network() ? nullptr
                                         : std::function([this] { return thread_ids(); })),
      listener_(std::move(listener)),
      threads_({[this](const Stop& stop) { on_call(stop); },
                [this](pid_t thread, int status) {
                  gates_.erase(thread);
                  replies_.erase(thread);
                  const auto rank = std::ranges::find(ranks_, thread, &Rank::process);
                  if (rank != ranks_.end()) rank->exit_status = exit_code_of(status);
                }}) {
  for (int rank = 0; rank < servers.ranks(); ++rank) {
    const auto file = [&](std::string_view kind) {
      return files.private_file(fmt::format("{}-{}-{}", kind, launch.number, rank));
    };
    Descriptor stacks(::open(file("stacks").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
    if (stacks.get() < 0) fail_in_scratch("make a file", errno);
    // A job that seeds nothing must neither differ between runs nor be right by luck at a restart.
    const Json order = {
        {"arguments", launch.arguments}, {"poison", launch.poison},
        {"gradients", launch.gradients}, {"seed", mix_seeds(launch.number, rank) >> 33},
        {"output", file("output")},      {"stacks", file("stacks")},
        {"tracer", ::getpid()},          {"filter", rank_filter()},
        {"temporary", files.temporary()}};
    const NewRank forked = servers.fork_rank(rank, order);
    threads_.adopt(forked.process, rank);
    ranks_.push_back({forked.process, file("output"), std::move(stacks)});
    ::send(forked.connection.get(), "!", 1, MSG_NOSIGNAL);
  }
}

void Gates::on_call(const Stop& stop) {
  if (const std::optional<HubCall> call = hub_call_of(stop)) return on_hub_call(stop, *call);
  std::optional<InspectedCall> access = isolator_.inspect(stop, files_.view());
  if (access && access->refusal && !access->refusal->text.empty()) {
    const Json fields = {{"text", access->refusal->text}, {"error", access->refusal->error}};
    return hold({.thread = stop.thread, .request = {"connect", fields}});
  }
  if (access && access->first) listener_.on_file_named(*access);
  if (std::optional<FileCall> call = file_call_of(stop, access, files_)) {
    return hold({.thread = stop.thread, .file = std::move(call), .stop = stop});
  }
  threads_.pass(stop, access ? isolator_.prepare(stop, files_.view(), *access) : Rewrite());
}

void Gates::on_hub_call(const Stop& stop, HubCall call) {
  if (call == HubCall::request) return on_request(stop);
  if (call == HubCall::read_clock) {
    return threads_.answer(stop.thread, (kEpoch + listener_.now()) / std::chrono::microseconds(1));
  }
  std::vector<std::string>& replies = replies_[stop.thread];
  if (replies.empty()) return threads_.answer(stop.thread, -EBADF);
  const std::string_view bytes = std::string_view(replies.back()).substr(0, stop.arguments[2]);
  const bool written = Tracee(stop.thread).write(stop.arguments[1], bytes);
  threads_.answer(stop.thread, written ? std::ssize(bytes) : -EFAULT);
  replies.pop_back();
}

void Gates::on_request(const Stop& stop) {
  std::string bytes(stop.arguments[2], '\0');
  const std::size_t count = Tracee(stop.thread).read(stop.arguments[1], bytes.data(), bytes.size());
  const std::size_t head = bytes.find('\n');
  if (count != bytes.size() || head == std::string::npos) {
    return threads_.answer(stop.thread, -EFAULT);
  }
  Request request{.fields =
                      parse_json(std::string_view(bytes).substr(0, head), "a rank's request")};
  request.call = request.text("call");
  request.payload = std::move(bytes.erase(0, head + 1));
  if (std::ranges::count(kNotes, request.call) == 0) {
    return hold({.thread = stop.thread, .request = std::move(request)});
  }
  ranks_[threads_.all().at(stop.thread).rank].notes.push_back(std::move(request));
  threads_.answer(stop.thread, 0);
}

void Gates::hold(Gate gate) {
  gate.rank = threads_.all().at(gate.thread).rank;
  gate.is_main = gate.thread == process_of(gate.rank);
  gate.arrived = listener_.now();
  arrivals_.push_back(gate.thread);
  gates_[arrivals_.back()] = std::move(gate);
}

std::vector<pid_t> Gates::thread_ids() const {
  const auto ids = std::views::keys(threads_.all());
  return {ids.begin(), ids.end()};
}

std::vector<const Gate*> Gates::waiting() const {
  std::vector<const Gate*> gates;
  gates.reserve(gates_.size());
  for (const auto& [thread, gate] : gates_) gates.push_back(&gate);
  std::ranges::sort(gates, {}, [&](const Gate* gate) {
    return std::pair(gate->rank, threads_.all().at(gate->thread).order);
  });
  return gates;
}

void Gates::deliver() {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    for (const Request& note : std::exchange(ranks_[rank].notes, {})) listener_.on_note(rank, note);
    if (const auto status = std::exchange(ranks_[rank].exit_status, std::nullopt)) {
      listener_.on_exit(rank, *status);
    }
  }
  const std::vector<pid_t> arrivals = std::exchange(arrivals_, {});
  for (const Gate* gate : waiting()) {
    if (std::ranges::count(arrivals, gate->thread) > 0) listener_.on_arrival(*gate);
  }
}

bool Gates::has_news() const {
  return !arrivals_.empty() || std::ranges::any_of(ranks_, [](const Rank& rank) {
    return !rank.notes.empty() || rank.exit_status;
  });
}

void Gates::reply(const Gate& gate, std::string bytes) {
  const pid_t thread = gate.thread;
  threads_.answer(thread, std::ssize(bytes));
  if (!bytes.empty()) replies_[thread].push_back(std::move(bytes));
  gates_.erase(thread);
}

void Gates::make_call(const Gate& gate, const std::function<void()>& when_prepared,
                      std::function<void(std::int64_t)> on_return) {
  const pid_t thread = gate.thread;
  // Anew, since others may have changed the files while it waited.
  const std::optional<InspectedCall> access = isolator_.inspect(gate.stop, files_.view());
  const Rewrite rewrite = access ? isolator_.prepare(gate.stop, files_.view(), *access) : Rewrite();
  when_prepared();
  threads_.pass(gate.stop, rewrite, [thread, then = std::move(on_return)](std::int64_t result) {
    then(result);
    ask_for_stack(thread);
  });
  gates_.erase(thread);
}

void Gates::fail_call(const Gate& gate, int error) {
  const pid_t thread = gate.thread;
  ask_for_stack(thread);
  threads_.answer(thread, -error);
  gates_.erase(thread);
}

void Gates::ask_for_stack(pid_t thread) { ::syscall(SYS_tkill, thread, SIGURG); }

std::string Gates::stack_before_death(const Gate& gate) {
  take_stack(gate.rank);
  // Whatever it then does about the error ends at its next gate.
  fail_call(gate, EIO);
  threads_.settle(std::chrono::seconds(1));
  return take_stack(gate.rank);
}

std::string Gates::take_stack(int rank) { return without_escapes(read_rest(ranks_[rank].stacks)); }

void Gates::kill_rank(int rank) {
  threads_.kill_rank(rank);
  std::erase_if(gates_, [&](const auto& entry) { return entry.second.rank == rank; });
}

std::string Gates::output_of(int rank) const {
  const Descriptor file(::open(ranks_[rank].output_path.c_str(), O_RDONLY | O_CLOEXEC));
  const bool cut = ::lseek(file.get(), -kOutputShownBytes, SEEK_END) > 0;
  const std::string text = read_rest(file);
  return files_.in_users_terms(cut ? text.substr(text.find('\n') + 1) : text);
}

}  // namespace derail::sim::job
