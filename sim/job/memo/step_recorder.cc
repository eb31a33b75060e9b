#include "sim/job/memo/step_recorder.h"

#include <map>

#include "model/env/hash.h"
#include "sim/job/memo/file_steps.h"
#include "sim/job/memo/inputs.h"
#include "sim/process/paths.h"

namespace derail::sim::job {

class StepRecorder::WatchedRanks final : public Ranks {
  using enum StepInput::Action;

 public:
  WatchedRanks(StepRecorder& recorder, Clock clock)
      : recorder_(recorder),
        files_(recorder.files_),
        clock_(std::move(clock)),
        news_(recorder.servers_.ranks()),
        threads_(news_.size()),
        at_gates_(news_.size()) {
    const std::uint64_t digest = digest_of_launch(recorder.servers_, files_, recorder.launch_);
    const auto keep_waiting = [this] {
      const bool keeps = clock_.keep_waiting();
      // The step under way then has no end.
      recorder_.is_whole_ &= keeps;
      return keeps;
    };
    real_ =
        job::start_ranks(recorder.servers_, files_, recorder.launch_, {clock_.now, keep_waiting});
    record({{.action = start, .digest = digest}});
  }

  std::vector<const Gate*> waiting() const override { return real_->waiting(); }

  std::vector<RankNews> take_news() override {
    std::vector<RankNews> late = real_->take_news();
    for (std::size_t rank = 0; rank < late.size(); ++rank) news_[rank].add(std::move(late[rank]));
    return std::exchange(news_, std::vector<RankNews>(news_.size()));
  }

  void reply(const Gate& gate, std::string bytes) override {
    const StepInput input = input_of(gate, recorder_.is_whole_ ? hash_bytes(bytes) : 0);
    real_->reply(gate, std::move(bytes));
    record({input});
  }

  CallResult make_call(const Gate& gate, int error) override {
    const auto* const call = error == 0 && recorder_.is_whole_ ? gate.as<FileCall>() : nullptr;
    Step step;
    std::optional<FileInput> file = call ? observe_file(*call, files_) : FileInput();
    const std::optional<RealFile> before =
        call && !call->path.empty() ? files_.view().find(call->path, false).file : std::nullopt;
    const CallResult result = step.output.result = real_->make_call(gate, error);
    const std::optional<FileEffect> effect =
        call && file && result.value >= 0 ? capture_effect(*call, result.value, before, files_)
                                          : FileEffect();
    recorder_.is_whole_ &= file && effect;
    step.input = input_of(gate, digest_of_call(gate, error, result.value));
    step.input.file = std::move(file).value_or(FileInput());
    step.output.effect = effect.value_or(FileEffect());
    record(std::move(step));
    return result;
  }

  bool stirs_within(std::chrono::microseconds limit) override {
    const bool has_stirred = real_->stirs_within(limit);
    record({{wait}, {.result = {has_stirred ? 1 : 0}}});
    return has_stirred;
  }

  void send_sigterm() override {
    real_->send_sigterm();
    record({{sigterm}});
  }

  bool dies_of_sigterm(int rank) const override { return real_->dies_of_sigterm(rank); }

  void kill_rank(int rank) override {
    real_->kill_rank(rank);
    record({{kill, rank}});
  }

  std::string stack_before_death(const Gate& gate) override {
    return real_->stack_before_death(gate);
  }
  std::string stack_of(int rank) override { return real_->stack_of(rank); }
  std::string output_of(int rank) const override { return real_->output_of(rank); }

 private:
  /// The kernel's ids differ from run to run.
  ThreadId lasting_id(const Gate& gate) {
    std::map<ThreadId, ThreadId>& ids = threads_[gate.rank];
    const auto next = static_cast<ThreadId>(1 + gate.rank + ids.size() * threads_.size());
    return ids.try_emplace(gate.thread, next).first->second;
  }

  StepInput input_of(const Gate& gate, std::uint64_t digest) {
    return {open_gate, gate.rank, lasting_id(gate), digest};
  }

  /// Adds what the ranks have done to `step`, and keeps it.
  void record(Step step) {
    if (!recorder_.is_whole_) return;
    step.input.now_ns = clock_.now().count();
    std::vector<RankNews> news = real_->take_news();
    std::vector<std::vector<const Gate*>> gates(news.size());
    for (const Gate* gate : real_->waiting()) gates[gate->rank].push_back(gate);
    for (int rank = 0; rank < std::ssize(news); ++rank) {
      std::vector<ThreadId> threads;
      for (const Gate* gate : gates[rank]) threads.push_back(lasting_id(*gate));
      const bool has_stirred = std::exchange(at_gates_[rank], threads) != threads ||
                               !news[rank].notes.empty() || news[rank].exit_status;
      if (has_stirred || rank == step.input.rank) {
        step.output.changes.push_back(change_of(rank, gates[rank], news[rank]));
      }
      recorder_.is_whole_ &= !news[rank].files.contains({FileUse::Kind::goes_unseen});
      news_[rank].add(std::move(news[rank]));
    }
    bytes_ += step.output.effect.bytes.size() + step.output.result.stack.size();
    for (const std::string& name : step.input.file.names)
      bytes_ += sizeof(std::string) + name.size();
    recorder_.is_whole_ &= bytes_ <= kMostBytesOfJob;
    if (recorder_.is_whole_) recorder_.steps_.push_back(std::move(step));
  }

  RankChange change_of(int rank, const std::vector<const Gate*>& gates, const RankNews& news) {
    RankChange change{.rank = rank, .news = news};
    const auto count = [&](const std::string& message) {
      recorder_.is_whole_ &= !message.empty();
      bytes_ += message.size();
    };
    for (const Note& note : news.notes) count(note.message);
    for (const Gate* gate : gates) {
      if (!gate->as<FileCall>() && !gate->as<RefusedConnection>()) count(gate->message);
      if (recorder_.is_whole_) change.gates.emplace_back(*gate).thread = lasting_id(*gate);
    }
    change.dies_of_sigterm = gates.size() == 1 && gates[0]->is_main && dies_of_sigterm(rank);
    change.news.files.clear();
    for (const auto& [kind, path] : news.files) {
      // Caches are shared with other runs too, so no order decides what they hold.
      if (!files_.is_temporary(path) && !lies_in(path, "/dev/shm")) continue;
      change.news.files.insert({kind, files_.in_users_terms(path)});
      bytes_ += path.size();
    }
    return change;
  }

  StepRecorder& recorder_;
  RunFiles& files_;
  Clock clock_;
  /// All three by rank.
  std::vector<RankNews> news_;
  std::vector<std::map<ThreadId, ThreadId>> threads_;
  std::vector<std::vector<ThreadId>> at_gates_;
  std::uint64_t bytes_ = 0;
  std::unique_ptr<Ranks> real_;
};

std::unique_ptr<Ranks> StepRecorder::start_ranks(Ranks::Clock clock) {
  return std::make_unique<WatchedRanks>(*this, std::move(clock));
}

}  // namespace derail::sim::job
