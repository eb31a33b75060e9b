#include "sim/job/job_recorder.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <ranges>

#include "model/os/exec.h"
#include "model/text/words.h"
#include "sim/job/pattern.h"

namespace derail::sim::job {
namespace {

/// Some jobs make a step, only to create their optimizer's state, before they load a checkpoint.
constexpr std::int64_t kMostUpdatesThrownAway = 3;
constexpr std::size_t kMostRefusalsKept = 8;
constexpr std::size_t kLongestErrorLine = 240;
constexpr std::size_t kMostFramesShown = 12;

std::vector<std::string> traceback_of(std::string_view text, std::vector<std::string> frames) {
  if (frames.size() > kMostFramesShown) {
    const auto last = frames.end() - kMostFramesShown / 2;
    *std::prev(frames.erase(frames.begin() + kMostFramesShown / 2, last)) = "...";
  }
  // An error that a library passes on from a worker or a peer has its cause at the end.
  text = text.substr(0, text.find_last_not_of(" \n") + 1);
  if (const std::size_t last = text.rfind('\n'); last != std::string_view::npos) {
    frames.push_back("the last line of the error is: " +
                     shortened(text.substr(last + 1), kLongestErrorLine));
  }
  return frames;
}

}  // namespace

JobRecorder::JobRecorder(World& world, const Servers& servers, RunFiles& files,
                         const Launch& launch)
    : world_(world),
      servers_(servers),
      files_(files),
      launch_(launch),
      log_{.ranks = std::vector<RankLog>(servers.ranks()), .machines = servers.machines()},
      running_(servers.ranks(), true),
      begun_(servers.ranks()),
      named_threads_(servers.ranks()),
      writes_(files),
      last_files_(servers.ranks()),
      may_have_loaded_(servers.ranks()) {}

JobLog JobRecorder::finish() {
  for (int rank = 0; rank < std::ssize(log_.ranks); ++rank) {
    if (may_have_loaded_[rank]) throw_steps_away(rank);
  }
  log_.conflicts = conflicts_.finish();
  file_uses_.finish(log_);
  log_.unfinished = writes_.unfinished();
  return std::move(log_);
}

std::string JobRecorder::machine_name(int rank) const {
  return fmt::format("machine {}", machine_of(rank));
}

std::string JobRecorder::on_machine(int rank) const {
  return log_.machines == 1 ? "" : " on " + machine_name(rank);
}

std::string JobRecorder::lane_of(int rank) const {
  return fmt::format("rank {}{}", rank, on_machine(rank));
}

std::string JobRecorder::task_of(const Gate& gate) {
  if (gate.is_main) return fmt::format("rank {}", gate.rank);
  std::string& lane = lanes_[gate.thread];
  if (lane.empty()) lane = fmt::format("rank {} thread {}", gate.rank, ++named_threads_[gate.rank]);
  return lane;
}

std::string JobRecorder::job_name() const { return fmt::format("job {}", launch_.number); }

std::string JobRecorder::activity(std::int64_t updates) const {
  return fmt::format("{} update {}", job_name(), updates);
}

CodePlace JobRecorder::place(std::string_view stack) const { return servers_.place_of(stack); }

CodePlace JobRecorder::place(const Gate& gate, const std::string& stack) const {
  const auto origin = origins_.find(gate.thread);
  return place(origin == origins_.end() ? stack : stack + origin->second);
}

Site JobRecorder::site(int rank, const CodePlace& place) const {
  const std::string& file = last_files_[rank];
  return {place.function, file.empty() ? "" : name_pattern(folders().shown(file))};
}

void JobRecorder::record(std::string lane, EventKind kind, const std::string& text,
                         const std::string& place, std::uint64_t link) {
  // Links must differ between the jobs of a run.
  world_.trace().add({world_.scheduler().now(), std::move(lane), kind,
                      files_.in_users_terms(place.empty() ? text : text + "   " + place),
                      link == 0 ? 0 : link << 8 | launch_.number});
}

void JobRecorder::give_up(JobEnd end, std::string problem, Site site) {
  if (log_.end != JobEnd::finished) return;
  if (timeout_ && (end == JobEnd::failed || end == JobEnd::hung)) {
    end = JobEnd::hung;
    std::tie(problem, site) = *timeout_;
    log_.has_timed_out = true;
  }
  // To wait for a rank that SIGTERM has ended is no fault.
  const bool lacks_rank = log_.got_sigterm && ranks_running() < ranks();
  log_.end = lacks_rank && end == JobEnd::hung ? JobEnd::killed : end;
  log_.problem = files_.in_users_terms(std::move(problem));
  log_.problem_site = std::move(site);
}

void JobRecorder::stop(JobEnd end, std::string problem, Site site) {
  give_up(end, std::move(problem), std::move(site));
  is_over_ = true;
}

void JobRecorder::note_timeout(std::string problem, Site site) {
  if (!timeout_) timeout_ = {std::move(problem), std::move(site)};
}

int JobRecorder::ranks_running() const {
  return static_cast<int>(std::ranges::count(running_, true));
}

void JobRecorder::rank_finished(int rank) {
  rank_ended(rank);
  begun_[rank] = std::numeric_limits<std::int64_t>::max();
  record(lane_of(rank), EventKind::log, "exits with 0", "");
}

void JobRecorder::rank_failed(int rank, int status, std::string output) {
  rank_ended(rank);
  auto [text, stack] = failures_[rank];
  const CodePlace place = this->place(stack);
  if (text.empty()) {
    text = status > 128 ? fmt::format("the signal \"{}\"", ::strsignal(status - 128))
                        : fmt::format("exit status {}", status);
  }
  const std::string lane = lane_of(rank);
  const std::string first_line = shortened(text.substr(0, text.find('\n')), kLongestErrorLine);
  const bool is_first = log_.end == JobEnd::finished;
  if (is_first) log_.failure_event = world_.trace().events().size();
  record(lane, is_first ? EventKind::milestone : EventKind::log, "ends with " + first_line,
         place.line);
  if (is_first) {
    log_.output = std::move(output);
    log_.traceback = traceback_of(text, frames_of(stack, servers_.code_folders()));
  }
  give_up(log_.got_sigterm ? JobEnd::killed : JobEnd::failed,
          fmt::format("{} ends with {}   {}", lane, first_line, place.line), site(rank, place));
}

void JobRecorder::add_note(int rank, const Note& note) {
  CodePlace where = place(note.stack);
  if (const auto* made = std::get_if<StepMade>(&note.event)) {
    add_step(rank, *made, std::move(where));
  } else if (const auto* seen = std::get_if<GradientNote>(&note.event)) {
    log_.ranks[rank].gradients.add(seen->call, seen->fields, seen->payload, where);
  } else if (const auto* given = std::get_if<LoaderNote>(&note.event)) {
    log_.ranks[rank].loaders.add(given->fields, where);
  } else if (const auto* refusal = std::get_if<Refusal>(&note.event)) {
    stop(JobEnd::refused, fmt::format("{}: {}", where.line, refusal->text));
  } else if (const auto* failure = std::get_if<Failure>(&note.event)) {
    failures_[rank] = {files_.in_users_terms(failure->text), note.stack};
  }
}

void JobRecorder::add_refused_connection(const Gate& gate, const std::string& stack) {
  const std::string line = place(gate, stack).line;
  const std::string& text = gate.as<RefusedConnection>()->text;
  record(lane_of(gate), EventKind::log, text, line);
  if (log_.refused_connections.size() == kMostRefusalsKept) return;
  log_.refused_connections.insert(
      fmt::format("{}: {}", line.empty() ? "A program that the job starts" : line, text));
}

void JobRecorder::add_step(int rank, const StepMade& made, CodePlace place) {
  RankLog& own = log_.ranks[rank];
  if (may_have_loaded_[rank]) {
    const auto earlier = own.steps | std::views::reverse;
    const auto last = std::ranges::find(earlier, made.step.size, &OptimizerStep::size);
    if (last != earlier.end() && last->after != made.step.before) throw_steps_away(rank);
    may_have_loaded_[rank] = false;
  }
  last_files_[rank].clear();
  if (log_.end == JobEnd::finished) {
    timeout_.reset();
    conflicts_.add_update();
  }
  if (made.setup) own.setup = *made.setup;
  const bool continues = !own.steps.empty() && made.continues;
  const std::int64_t update = own.updates() + (continues ? 0 : 1);
  OptimizerStep& step = own.steps.emplace_back(made.step);
  step.update = update;
  step.place = std::move(place);
  own.first_weights.try_emplace(step.size, made.weights_before);
  own.last_weights[step.size] = made.weights_after;
  if (continues) return;
  if (own.steps.size() == 1) tell_start(rank);
  record(lane_of(rank), EventKind::log,
         fmt::format("update {} of this job gives weights {}", own.updates(), step.after),
         step.place.line);
}

void JobRecorder::tell_start(int rank) {
  const auto has_stepped = [](const RankLog& each) { return !each.steps.empty(); };
  if (!launch_.updates_inherited || !std::ranges::all_of(log_.ranks, has_stepped) ||
      std::ranges::count(may_have_loaded_, true) > 0) {
    return;
  }
  inherited_ = launch_.updates_inherited(log_);
  record(job_name(), EventKind::milestone,
         !inherited_        ? "trains from weights that the uninterrupted run never has"
         : *inherited_ == 0 ? "trains from the beginning"
                            : fmt::format("resumes at update {}", *inherited_ + 1),
         log_.ranks[rank].steps[0].place.line);
}

void JobRecorder::throw_steps_away(int rank) {
  RankLog& own = log_.ranks[rank];
  // One that has failed may have done so as it loaded.
  if (log_.updates_thrown_away == 0 && log_.end != JobEnd::failed) {
    record(
        job_name(), EventKind::milestone,
        fmt::format("has loaded a checkpoint over its first {}", counted(own.updates(), "update")),
        "");
  }
  log_.updates_thrown_away = std::max(log_.updates_thrown_away, own.updates());
  begun_[rank] -= own.updates();
  own = {.setup = own.setup};
}

void JobRecorder::add_point(const Gate& gate, const Call& call, const std::string& place) {
  const auto* file = gate.as<FileCall>();
  const std::int64_t updates = log_.ranks[gate.rank].updates();
  Fault address{.task = fmt::format("rank {}", gate.rank),
                .call = std::string(call.name),
                .during = activity(updates)};
  address.nth = ++calls_made_[address.task + address.call + address.during];
  std::string kind = fmt::format("{} {} {} {}", address.task, call.name, place,
                                 file ? name_pattern(file->describe(folders())) : "");
  // An empty file and a cut one are different things, but one cut is much like another.
  if (call.name == "write" && calls_made_[kind + address.during]++ > 0) kind += " again";
  Fault of_machine{.task = machine_name(gate.rank), .call = address.call, .during = address.during};
  of_machine.nth = ++calls_made_[of_machine.task + address.call + address.during];
  log_.points.push_back({std::move(address), call.effects, std::move(kind), updates,
                         file && file->changes, std::move(of_machine)});
}

std::string JobRecorder::add_file_call(const Gate& gate, const MadeCall& made) {
  const FileCall& call = *gate.as<FileCall>();
  const std::int64_t result = made.result.value;
  const CodePlace where = place(gate, made.result.stack);
  std::string text = call.describe(folders());
  if (result < 0) text += ": " + error_text(static_cast<int>(-result));
  record(lane_of(gate), made.was_made_to_fail ? EventKind::fault : EventKind::call, text,
         where.line);
  const int machine = machine_of(gate.rank);
  if (!made.stale_belief.empty() && conflicts_.add_stale_answer(machine, made.stale_belief)) {
    record(lane_of(gate), EventKind::milestone, made.stale_belief + ", from its NFS cache",
           where.line);
  }
  conflicts_.add_call(machine, call, result, log_.ranks[gate.rank].updates());
  // Crossing file systems is a way of life, and no failure to be reported.
  const bool disturbs = made.was_made_to_fail && result != -EXDEV;
  log_.disturbed |= disturbs;
  if (call.reads || call.changes) last_files_[gate.rank] = call.path;
  if (call.reads && result >= 0) note_read(gate.rank, call.path);
  if (call.changes) add_change(gate, made, where, disturbs ? text : "");
  return where.line;
}

void JobRecorder::add_change(const Gate& gate, const MadeCall& made, const CodePlace& where,
                             const std::string& error) {
  const FileCall& call = *gate.as<FileCall>();
  for (const std::string& path : {call.path, call.new_path}) {
    if (!path.empty() && call.name != "fsync") log_.changed.insert(name_pattern(path));
  }
  if (made.result.value < 0 && error.empty()) return;
  const int machine = machine_of(gate.rank);
  const int dating_rank = launch_.counts_by_first_rank ? 0 : gate.rank;
  FileWriteTracker::Change change{log_.ranks[dating_rank].updates(), begun_[dating_rank]};
  if (const auto began_after = background_.began_after(gate.thread)) {
    change.after_update = change.update_begun = *began_after;
    background_.changed_file(gate.thread, may_hold_tensors(files_.layer(machine).real(call.path)));
  }
  if (!error.empty()) change.error = {error, site(gate.rank, where), !gate.is_main};
  if (made.result.value >= 0) {
    change.removed = files_.history().add(
        call, made.existed, files_.view(machine),
        {launch_.number, change.after_update, made.result.stack, where, files_.disk_of(machine)});
  }
  writes_.add(std::move(change));
}

void JobRecorder::note_read(int rank, const std::string& path) {
  const auto file = files_.history().files().find(path);
  if (file == files_.history().files().end()) return;
  if (file->second.is_folder || file->second.job == launch_.number) return;
  const std::int64_t updates = log_.ranks[rank].updates();
  const bool has_resumed =
      launch_.loads_first || inherited_.value_or(0) > 0 || log_.updates_thrown_away > 0;
  if (updates > 0 && (has_resumed || updates > kMostUpdatesThrownAway)) return;
  log_.files_read.insert(path);
  conflicts_.add_load(machine_of(rank), path);
  for (std::size_t each = 0; updates > 0 && each < log_.ranks.size(); ++each) {
    may_have_loaded_[each] = !log_.ranks[each].steps.empty();
  }
}

std::optional<FileWrite> JobRecorder::settled(const std::vector<const Gate*>& waiting,
                                              ThreadId last_let_through) {
  for (const Gate* gate : waiting) {
    if (gate->as<StartUpdate>()) begun_[gate->rank] = log_.ranks[gate->rank].updates() + 1;
  }
  if (background_.is_under_way(waiting, last_let_through, log_.ranks)) return std::nullopt;
  std::optional<FileWrite> write = writes_.finish(std::ranges::min(begun_));
  if (!write) return std::nullopt;
  background_.write_ended();
  log_.writes.push_back(*write);
  if (const auto save = launch_.find_save ? launch_.find_save(*write) : std::nullopt) {
    const std::string when =
        launch_.number == 1 || inherited_
            ? fmt::format("update {}", inherited_.value_or(0) + write->after_update)
            : counted(write->after_update, "update") + " of its own";
    record(job_name(), EventKind::milestone,
           fmt::format("saves {} after {}", folders().shown(save->path), when), save->place.line);
  }
  return write;
}

}  // namespace derail::sim::job
