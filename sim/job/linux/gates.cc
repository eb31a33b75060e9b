#include "sim/job/linux/gates.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "sim/job/linux/file_effects.h"
#include "sim/process/linux/tracee.h"
#include "sim/process/paths.h"
#include "sim/process/real_file.h"
#include "sim/strategy/split_mix.h"

namespace derail::sim::job {
namespace {

constexpr off_t kOutputShownBytes = 4000;

/// Has a thread write its stack as soon as it runs.
void ask_for_stack(pid_t thread) { ::syscall(SYS_tkill, thread, SIGURG); }

}  // namespace

std::unique_ptr<Ranks> start_ranks(const Servers& servers, RunFiles& files, const Launch& launch,
                                   Ranks::Clock clock) {
  return std::make_unique<Gates>(servers, files, launch, std::move(clock));
}

Gates::Gates(const Servers& servers, RunFiles& files, const Launch& launch, Clock clock)
    : servers_(servers),
      files_(files),
      launch_(launch),
      isolator_(servers.allows_network() ? nullptr
                                         : std::function([this] { return tracer_.thread_ids(); })),
      clock_(std::move(clock)),
      tracer_({[this](const Stop& stop) { on_call(stop); },
               [this](pid_t thread, std::optional<int> status) {
                 held_.erase(thread);
                 replies_.erase(thread);
                 const auto rank = std::ranges::find(ranks_, thread, &Rank::process);
                 if (rank == ranks_.end() || !status) return;
                 rank->news.exit_status = status;
                 ++events_;
               }}) {
  if (launch.disk != nullptr) launch.disk->journal().forget_outside();
  for (int rank = 0; rank < servers.ranks(); ++rank) {
    const auto file = [&](std::string_view kind) {
      return files.private_file(fmt::format("{}-{}-{}", kind, launch.number, rank));
    };
    Descriptor stacks(::open(file("stacks").c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, 0600));
    if (stacks.get() < 0) fail_in_scratch("make a file", errno);
    const int machine = servers.machine_of(rank);
    // A restart gets other machines.
    const std::string host =
        servers.machines() == 1
            ? ""
            : fmt::format("node{}", (launch.number - 1) * servers.machines() + machine);
    // A job that seeds nothing must neither differ between runs nor be right by luck at a restart.
    const Json order = {{"arguments", launch.arguments},
                        {"observation", to_json(launch.observation)},
                        {"seed", mix_seeds(launch.number, rank) >> 33},
                        {"output", files.output_file(launch.number, rank)},
                        {"stacks", file("stacks")},
                        {"tracer", ::getpid()},
                        {"filter", rank_filter()},
                        {"host", host},
                        {"temporary", files.temporary(machine)},
                        {"meeting_place", files.temporary()}};
    const NewRank forked = servers.fork_rank(rank, launch.number, order);
    tracer_.adopt(forked.process, rank, "the job");
    ranks_.push_back({forked.process, files.output_file(launch.number, rank), std::move(stacks)});
    ::send(forked.connection.get(), "!", 1, MSG_NOSIGNAL);
  }
  settle();
}

void Gates::settle() {
  while (clock_.keep_waiting() && !settler_.settle(std::chrono::milliseconds(200))) {
  }
}

void Gates::on_call(const Stop& stop) {
  if (const std::optional<HubCall> call = hub_call_of(stop)) return on_hub_call(stop, *call);
  std::optional<InspectedCall> access = isolator_.inspect(stop, view_of(stop.thread));
  if (access && access->refusal && !access->refusal->text.empty()) {
    return hold(stop,
                {.request = RefusedConnection{access->refusal->text, access->refusal->error}});
  }
  if (access && access->first) note_file_use(stop.thread, *access);
  if (!access && changes_unseen(stop, files_, machine_of(stop.thread))) {
    news_of(stop.thread).files.insert({FileUse::Kind::goes_unseen});
  }
  if (stop.action() >= Action::map_shared) return tracer_.release(stop.thread);
  if (std::optional<FileCall> call = file_call_of(stop, access, files_, machine_of(stop.thread))) {
    return hold(stop, {.request = std::move(*call)});
  }
  pass_call(stop, std::move(access), nullptr);
}

void Gates::on_hub_call(const Stop& stop, HubCall call) {
  if (call == HubCall::request) return on_request(stop);
  if (call == HubCall::read_clock) {
    news_of(stop.thread).has_read_clock = true;
    return tracer_.answer(stop.thread, (kEpoch + clock_.now()) / std::chrono::microseconds(1));
  }
  std::vector<std::string>& replies = replies_[stop.thread];
  if (replies.empty()) return tracer_.answer(stop.thread, -EBADF);
  const std::string_view bytes = std::string_view(replies.back()).substr(0, stop.arguments[2]);
  const bool written = Tracee(stop.thread).write(stop.arguments[1], bytes);
  tracer_.answer(stop.thread, written ? std::ssize(bytes) : -EFAULT);
  replies.pop_back();
}

void Gates::on_request(const Stop& stop) {
  std::string bytes(stop.arguments[2], '\0');
  const std::size_t count = Tracee(stop.thread).read(stop.arguments[1], bytes.data(), bytes.size());
  if (count != bytes.size() || bytes.find('\n') == std::string::npos) {
    return tracer_.answer(stop.thread, -EFAULT);
  }
  std::variant<Gate, Note> message = read_message(std::move(bytes));
  if (Gate* gate = std::get_if<Gate>(&message)) return hold(stop, std::move(*gate));
  news_of(stop.thread).notes.push_back(std::get<Note>(std::move(message)));
  ++events_;
  tracer_.answer(stop.thread, 0);
}

void Gates::note_file_use(pid_t thread, const InspectedCall& call) {
  using enum FileUse::Kind;
  const bool renames = call.action == Action::rename;
  const bool spans =
      (renames || call.action == Action::list) && call.first->is(EntryKind::directory);
  const auto note = [&](const Found& found, bool is_target) {
    const bool makes = is_target && (call.opens_to_change() || renames);
    const bool changes =
        call.action >= Action::truncate && !(call.action == Action::make_folder && found.file);
    std::set<FileUse>& uses = news_of(thread).files;
    if (found.layer != &files_.layer(machine_of(thread))) {
      uses.insert({makes     ? makes_elsewhere
                   : changes ? changes_elsewhere
                             : looks_elsewhere,
                   found.path});
      if (spans) uses.insert({spans_elsewhere, found.path});
    } else if (call.action == Action::open && !makes && found.is(EntryKind::file) &&
               found.is_original()) {
      uses.insert({reads_original, found.path});
    }
  };
  // The machine's own servers, which tell the names of users, answer alike each time.
  if (call.action >= Action::connect && call.first->is_original() &&
      !lies_in(call.first->path, "/run") && !lies_in(call.first->path, "/var/lib")) {
    news_of(thread).files.insert({goes_unseen});
  }
  note(*call.first, !call.second);
  if (call.second) note(*call.second, true);
}

void Gates::hold(const Stop& stop, Gate gate) {
  gate.thread = stop.thread;
  gate.rank = tracer_.threads().at(stop.thread).group;
  gate.is_main = stop.thread == ranks_[gate.rank].process;
  gate.arrived = clock_.now();
  held_[stop.thread] = {std::move(gate), stop, tracer_.threads().at(stop.thread).order};
  ++events_;
}

std::vector<const Gate*> Gates::waiting() const {
  std::vector<const Held*> all;
  all.reserve(held_.size());
  for (const auto& [thread, held] : held_) all.push_back(&held);
  std::ranges::sort(all, {},
                    [](const Held* held) { return std::pair(held->gate.rank, held->order); });
  std::vector<const Gate*> gates;
  gates.reserve(all.size());
  for (const Held* held : all) gates.push_back(&held->gate);
  return gates;
}

std::vector<RankNews> Gates::take_news() {
  std::vector<RankNews> news;
  news.reserve(ranks_.size());
  for (Rank& rank : ranks_) news.push_back(std::exchange(rank.news, {}));
  return news;
}

void Gates::reply(const Gate& gate, std::string bytes) {
  const pid_t thread = gate.thread;
  tracer_.answer(thread, std::ssize(bytes));
  if (!bytes.empty()) replies_[thread].push_back(std::move(bytes));
  held_.erase(thread);
  if (!settles_later_) settle();
}

void Gates::together(const std::function<void()>& replies) {
  settles_later_ = true;
  replies();
  settles_later_ = false;
  settle();
}

CallResult Gates::make_call(const Gate& gate, int error) {
  // It may be set after this function has returned, if the call blocks.
  const auto result = std::make_shared<std::int64_t>(-error);
  take_stack(gate.rank);
  if (error != 0) {
    fail_call(gate, error);
  } else {
    const Stop stop = held_.at(gate.thread).stop;
    const auto on_return = [this, call = *gate.as<FileCall>(), thread = gate.thread,
                            machine = machine_of(gate.thread),
                            result](std::optional<std::int64_t> returned) {
      if (!returned) return;
      *result = *returned;
      if (returned >= 0 && (call.changes || call.touches))
        files_.stamp(call, clock_.now(), machine);
      ask_for_stack(thread);
    };
    // Anew, since others may have changed the files while it waited.
    std::optional<InspectedCall> access = isolator_.inspect(stop, view_of(stop.thread));
    const std::string& stand_in = gate.as<FileCall>()->stand_in;
    if (access && !stand_in.empty()) access->first = {.real = stand_in, .is_diverted = true};
    pass_call(stop, std::move(access), on_return);
    held_.erase(stop.thread);
  }
  settle();
  return {*result, take_stack(gate.rank)};
}

void Gates::pass_call(const Stop& stop, std::optional<InspectedCall> access,
                      Tracer::OnReturn on_return) {
  Journal* const journal = launch_.disk != nullptr ? &launch_.disk->journal() : nullptr;
  if (journal != nullptr && access) copy_what_is_destroyed(*access, files_);
  const Rewrite rewrite =
      access ? isolator_.prepare(stop, view_of(stop.thread), *access) : Rewrite();
  const std::optional<Stop> made = tracer_.rewrite(stop, rewrite);
  if (!made) {
    if (on_return) on_return(rewrite.answer.value_or(-EFAULT));
    return tracer_.release(stop.thread);
  }
  CallEffect effect = journal ? effect_on_disk(*made, access, files_, *journal) : CallEffect();
  if (!effect.on_success) return tracer_.release(stop.thread, std::move(on_return));
  tracer_.release(stop.thread, [=, effect = std::move(effect)](std::optional<std::int64_t> result) {
    // First, so that the journal sees the call's virtual time.
    if (on_return) on_return(result);
    journal->begin(stop.call->name, 0, 0);
    effect.conclude(result);
  });
}

void Gates::fail_call(const Gate& gate, int error) {
  const pid_t thread = gate.thread;
  ask_for_stack(thread);
  tracer_.answer(thread, -error);
  held_.erase(thread);
}

bool Gates::stirs_within(std::chrono::microseconds limit) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  const std::uint64_t before = events_;
  do {
    // A thread that computes makes no event.
    if (settler_.await(std::min<std::chrono::microseconds>(limit, 10ms)) ||
        !settler_.settle(100ms) || events_ != before) {
      settle();
      return true;
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

void Gates::send_sigterm() {
  for (const auto& [id, thread] : tracer_.threads()) {
    const pid_t leader = ranks_[thread.group].process;
    // If the rank has no handler, its children are killed with it.
    if (id != leader && (::getpgid(id) != ::getpgid(leader) || dies_of_sigterm(thread.group))) {
      continue;
    }
    // This reaches main threads only. The kernel's choice of a thread would depend on timing.
    ::syscall(SYS_tgkill, id, id, SIGTERM);
  }
  settle();
}

bool Gates::dies_of_sigterm(int rank) const {
  const std::string status = Tracee(ranks_[rank].process).proc_text("status");
  return std::ranges::all_of(
      std::array{"\nSigBlk:", "\nSigIgn:", "\nSigCgt:"}, [&](std::string_view set) {
        const std::size_t at = status.find(set);
        return at != std::string::npos &&
               (std::strtoull(&status[at + set.size()], nullptr, 16) & 1U << (SIGTERM - 1)) == 0;
      });
}

void Gates::kill_rank(int rank) {
  tracer_.kill_group(rank);
  std::erase_if(held_, [&](const auto& entry) { return entry.second.gate.rank == rank; });
  settle();
}

std::string Gates::stack_before_death(const Gate& gate) {
  take_stack(gate.rank);
  // Whatever it then does about the error ends at its next gate.
  fail_call(gate, EIO);
  settler_.settle(std::chrono::seconds(1));
  return take_stack(gate.rank);
}

std::string Gates::stack_of(int rank) {
  take_stack(rank);
  ask_for_stack(ranks_[rank].process);
  settler_.settle(std::chrono::milliseconds(500));
  return take_stack(rank);
}

std::string Gates::take_stack(int rank) { return without_escapes(read_rest(ranks_[rank].stacks)); }

std::string Gates::output_of(int rank) const {
  const Descriptor file(::open(ranks_[rank].output_path.c_str(), O_RDONLY | O_CLOEXEC));
  const bool cut = ::lseek(file.get(), -kOutputShownBytes, SEEK_END) > 0;
  const std::string text = read_rest(file);
  return files_.in_users_terms(cut ? text.substr(text.find('\n') + 1) : text);
}

}  // namespace derail::sim::job
