#include "sim/job/linux/chronicle.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "model/text/words.h"
#include "sim/job/pattern.h"
#include "sim/process/real_file.h"

namespace derail::sim::job {

Chronicle::Chronicle(World& world, const Servers& servers, const JobDirectory& directory,
                     const Launch& launch)
    : world_(world),
      folders_(servers.code_folders()),
      directory_(directory),
      launch_(launch),
      started_(world.scheduler().now()),
      log_{.ranks = std::vector<RankLog>(servers.ranks())},
      begun_(servers.ranks()),
      named_threads_(servers.ranks()),
      writings_(directory) {}

std::string Chronicle::lane_of(const Gate& gate) {
  if (gate.is_main) return fmt::format("rank {}", gate.rank);
  std::string& lane = lanes_[gate.thread];
  if (lane.empty()) lane = fmt::format("rank {} thread {}", gate.rank, ++named_threads_[gate.rank]);
  return lane;
}

std::string Chronicle::job_name() const { return fmt::format("job {}", launch_.number); }

std::string Chronicle::activity(std::int64_t updates) const {
  return fmt::format("{} update {}", job_name(), updates);
}

std::string Chronicle::place(std::string_view stack) const { return place_of(stack, folders_); }

std::string Chronicle::place(const Gate& gate, const std::string& stack) const {
  const auto origin = origins_.find(gate.thread);
  return place(origin == origins_.end() ? stack : stack + origin->second);
}

void Chronicle::record(std::string lane, EventKind kind, const std::string& text,
                       const std::string& place, std::uint64_t link) {
  // Links must differ between the jobs of a run.
  world_.trace().add({world_.scheduler().now(), std::move(lane), kind,
                      place.empty() ? text : fmt::format("{}   {}", text, place),
                      link == 0 ? 0 : link << 8 | launch_.number});
}

void Chronicle::add_step(int rank, const Request& note) {
  RankLog& own = log_.ranks[rank];
  const bool continues = note.fields.value("continues", false);
  own.steps.push_back({.update = own.updates() + (continues ? 0 : 1),
                       .size = note.number("size"),
                       .before = note.text("before"),
                       .after = note.text("after"),
                       .rates = note.text("rates"),
                       .optimizer = note.text("optimizer"),
                       .batches = note.text("batches"),
                       .samples = note.fields.at("samples"),
                       .inputs = note.text("inputs"),
                       .generators = note.text("generators"),
                       .outputs = note.text("outputs"),
                       .buffers = note.text("buffers"),
                       .place = place(note.text("stack"))});
  own.first_weights.try_emplace(note.number("size"), note.fields.at("weights_before"));
  note.fields.at("weights_after").get_to(own.last_weights[note.number("size")]);
  if (continues) return;
  const auto has_stepped = [](const RankLog& each) { return !each.steps.empty(); };
  if (own.steps.size() == 1 && launch_.updates_inherited &&
      std::ranges::all_of(log_.ranks, has_stepped)) {
    inherited_ = launch_.updates_inherited(log_);
    record(job_name(), EventKind::milestone,
           !inherited_        ? "trains from weights that the unbroken run never has"
           : *inherited_ == 0 ? "trains from the beginning"
                              : fmt::format("resumes at update {}", *inherited_ + 1),
           own.steps[0].place);
  }
  record(fmt::format("rank {}", rank), EventKind::log,
         fmt::format("update {} of this job gives weights {}", own.updates(), note.text("after")),
         own.steps.back().place);
}

void Chronicle::rank_finished(int rank) { begun_[rank] = std::numeric_limits<std::int64_t>::max(); }

void Chronicle::add_point(const Gate& gate, const Call& call, const std::string& place) {
  const std::int64_t updates = log_.ranks[gate.rank].updates();
  Fault address{.task = fmt::format("rank {}", gate.rank),
                .call = std::string(call.name),
                .during = activity(updates)};
  address.nth = ++calls_made_[address.task + address.call + address.during];
  std::string kind = fmt::format("{} {} {} {}", address.task, call.name, place,
                                 gate.file ? name_pattern(gate.file->describe()) : "");
  // An empty file and a cut one are different things, but one cut is much like another.
  if (call.name == "write" && calls_made_[kind + address.during]++ > 0) kind += " again";
  log_.points.push_back({std::move(address), call.effects, std::move(kind), updates,
                         gate.file && gate.file->changes});
}

void Chronicle::before_file_call(const FileCall& call) {
  if (call.name == "unlink") writings_.before_removal(call.path);
}

void Chronicle::add_file_call(const Gate& gate, std::int64_t result, const std::string& place,
                              const std::string& error) {
  const FileCall& call = *gate.file;
  const std::int64_t updates = log_.ranks[gate.rank].updates();
  if (call.name == "open" && result >= 0 && updates == 0) note_read(call.path);
  if (!call.changes || (result < 0 && error.empty())) return;
  WritingTracker::Change change{updates, begun_[gate.rank], "", place, error, !gate.is_main};
  if (call.name == "create") change.created = call.path;
  if (call.name == "rename") change.created = call.new_path;
  const std::string& made = call.name == "mkdir" ? call.path : change.created;
  if (!made.empty() && made.find('/') == std::string::npos) log_.entries_made.push_back(made);
  if (const auto busy = busy_since_.find(gate.thread); busy != busy_since_.end()) {
    change.after_update = change.update_begun = busy->second;
    background_writers_.insert(gate.thread);
  }
  writings_.add(change);
}

void Chronicle::note_read(const std::string& path) {
  const std::optional<RealFile> file = look_through(directory_.real_path(path));
  if (!file || file->kind != EntryKind::file) return;
  const Duration modified = std::chrono::nanoseconds(file->modified_ns) - kEpoch;
  if (modified >= Duration() && modified < started_) log_.files_read[path] = file->size_bytes;
}

std::optional<Writing> Chronicle::settled(const std::vector<const Gate*>& waiting,
                                          pid_t last_let_through) {
  std::map<pid_t, std::int64_t> busy;
  bool at_work = false;
  for (const Gate* gate : waiting) {
    if (gate->is_main) {
      // It may hold the interpreter's lock, and a writer that waits for that looks idle.
      at_work |= gate->file && !background_writers_.empty();
      continue;
    }
    // Work that one background thread hands to another is as old as the first's.
    auto known = busy_since_.find(gate->thread);
    if (known == busy_since_.end()) known = busy_since_.find(last_let_through);
    busy[gate->thread] =
        known != busy_since_.end() ? known->second : log_.ranks[gate->rank].updates();
    at_work |= gate->request.call != "sleep" || background_writers_.contains(gate->thread);
  }
  busy_since_ = std::move(busy);
  if (at_work) return std::nullopt;
  std::optional<Writing> writing = writings_.finish(std::ranges::min(begun_));
  if (!writing) return std::nullopt;
  background_writers_.clear();
  log_.writings.push_back(*writing);
  if (const std::string name = launch_.name_save ? launch_.name_save(*writing) : "";
      !name.empty()) {
    const std::string when =
        launch_.number == 1 || inherited_
            ? fmt::format("update {}", inherited_.value_or(0) + writing->after_update)
            : counted(writing->after_update, "update") + " of its own";
    record(job_name(), EventKind::milestone, fmt::format("saves {} after {}", name, when),
           writing->place);
  }
  return writing;
}

}  // namespace derail::sim::job
