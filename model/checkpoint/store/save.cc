#include "model/checkpoint/store/save.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "model/checkpoint/store/agreement.h"
#include "model/checkpoint/store/eval_file.h"
#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/snapshot.h"
#include "model/checkpoint/store/streams.h"
#include "model/env/files.h"
#include "model/env/probe.h"
#include "model/text/json.h"

namespace derail {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstPoll = 2ms;
constexpr Duration kLongestPoll = 1s;
/// After this the commit waits for the next collective call.
constexpr Duration kLongestWaitForReceipts = 30min;
constexpr Duration kGraceAtDestruction = 10s;

void add_receipt(const std::string& text, Manifest& manifest, DataloaderState& merged) {
  const Json receipt = parse_json(text, "receipt");
  const JsonView view(receipt, "receipt");
  for (FileRecord& file : decode_files(view["files"], manifest.block_bytes)) {
    manifest.files.push_back(std::move(file));
  }
  for (const auto& [key, position] : decode_dataloader_state(view["dataloader"])) {
    std::int64_t& furthest = merged.try_emplace(key, position).first->second;
    furthest = std::max(furthest, position);
  }
}

}  // namespace

Save::Save(ManagerState& manager, Step step, std::int64_t& last_sequence)
    : manager_(manager),
      handle_(manager.open_handle()),
      store_(manager.parts.open_store(handle_, manager.options.model_dir)),
      id_{.step = step},
      action_(fmt::format("saving step {}", step)) {
  try {
    const auto starts = agree(manager.env.peers, "checkpoint: begin save", action_, [&] {
      if (step < 0) throw UsageError("a step cannot be negative");
      return fmt::format("{} {}", step, manager.rank == 0 ? begin(last_sequence) : "");
    });
    for (std::size_t rank = 0; rank < starts.size(); ++rank) {
      const Step other = std::stoll(starts[rank]);
      if (other == std::stoll(starts[0])) continue;
      throw UsageError(fmt::format("rank 0 is saving step {}, but rank {} step {}",
                                   std::stoll(starts[0]), rank, other));
    }
    id_ = parse_folder_name(starts[0].substr(starts[0].find(' ') + 1), step).value();
  } catch (...) {
    release_step();
    throw;
  }
}

Save::~Save() {
  stop_background(kGraceAtDestruction);
  release_step();
}

std::string Save::begin(std::int64_t& last_sequence) {
  manager_.locks.begin_save(id_.step);
  holds_step_ = true;
  const History history = history_snapshot(handle_, *store_);
  if (history.sequence >= kMaxSequence) {
    throw Error(fmt::format("{}: its sequence numbers are used up", manager_.options.model_dir));
  }
  highest_step_before_ = history.highest_step;
  id_.sequence = last_sequence = std::max(history.sequence, last_sequence) + 1;
  id_.writer = manager_.writer;
  store_->begin(id_, history.sequence == 0);
  if (!history.has_generation && handle_.storage().file_system() != nullptr) {
    // Made by the job, so that whoever may remove its checkpoints may write to it.
    advance_generation(handle_, manager_.options.model_dir);
  }
  return folder_name(id_);
}

void Save::write(const CheckpointManager::WriteFiles& write_files,
                 const DataloaderState& dataloader) {
  receipt_ = attempt([&] {
    FolderWriter writer(handle_, store_->staging_folder(id_), manager_.options.block_bytes);
    if (write_files) write_files(writer);
    return fmt::format(R"({{"files": {}, "dataloader": {}}})", encode_files(writer.take_files()),
                       encode_dataloader_state(dataloader));
  });
}

CheckpointInfo Save::finish() {
  stop_background(0s);
  if (background_failure_) std::rethrow_exception(background_failure_);
  Peers& peers = manager_.env.peers;
  const std::vector<std::string> receipts = manager_.parts.gather_receipts(peers, receipt_);
  results_of(receipts, action_);
  if (manager_.rank == 0) commit_once(receipts);

  const auto outcomes = peers.exchange("checkpoint: commit",
                                       outcome_.value_or(attempt([] { return std::string(); })));
  CheckpointInfo info = decode_head(results_of(outcomes, action_).front()).value();
  info.path = join_path(manager_.options.model_dir, checkpoint_name(info.step));
  return info;
}

std::string Save::abandon() {
  stop_background(kGraceAtDestruction);
  if (background_failure_) return action_ + " was cut short";
  try {
    results_of({outcome_.value_or(receipt_)}, action_);
  } catch (const Error& error) {
    return error.what();
  }
  return manager_.rank == 0 && !outcome_ ? action_ + " was given up: not every rank finished" : "";
}

void Save::commit_once(const std::vector<std::string>& messages) {
  if (outcome_) return;
  outcome_ = attempt([&] { return commit(results_of(messages, action_)); });
  release_step();
}

std::string Save::commit(const std::vector<std::string>& receipts) {
  Manifest manifest;
  manifest.block_bytes = manager_.options.block_bytes;
  DataloaderState merged;
  for (const std::string& receipt : receipts) add_receipt(receipt, manifest, merged);

  FolderWriter writer(handle_, store_->staging_folder(id_), manifest.block_bytes);
  writer.add_file(std::string(kDataloaderFileName), [&](const CheckpointWriter::Append& append) {
    append(encode_dataloader_state(merged) + "\n");
  });
  manifest.files.push_back(std::move(writer.take_files().front()));
  std::ranges::sort(manifest.files, {}, &FileRecord::name);
  const auto twice = std::ranges::adjacent_find(manifest.files, {}, &FileRecord::name);
  if (twice != manifest.files.end()) {
    throw UsageError(fmt::format("two ranks wrote {}. Put the rank in each name.", twice->name));
  }

  manager_.locks.begin_commit();
  manifest.info = {.step = id_.step,
                   .sequence = id_.sequence,
                   .writer = id_.writer,
                   .world_size = manager_.world_size,
                   .eval_mark = mark_eval_log(id_.step <= highest_step_before_),
                   .highest_step = std::max(highest_step_before_, id_.step)};
  for (const FileRecord& file : manifest.files) manifest.info.size_bytes += file.size_bytes;
  store_->commit(manifest);
  return encode_head(manifest.info);
}

EvalMark Save::mark_eval_log(bool saved_before) {
  EvalMark mark;
  try {
    mark = mark_eval_file(handle_, manager_.options.model_dir);
  } catch (const StorageError& error) {
    // An eval file that no pass can read either is no reason to lose checkpoints.
    if (error.code() != StorageCode::denied && error.code() != StorageCode::wrong_kind) throw;
  }
  mark.voids_results = saved_before;
  FileSystem* files = handle_.storage().file_system();
  if (saved_before && mark.length_bytes > 0 && files != nullptr) {
    // If a power loss cut the file short of the mark, the void results would count again.
    const std::lock_guard lock(manager_.locks.eval_file());
    try {
      handle_.retry([&] { files->sync(join_path(manager_.options.model_dir, kEvalFileName)); });
    } catch (const Error&) {
      manager_.locks.eval_file_doubtful() = true;
      throw;
    }
    // If it took the file's name, the same lines might be written again, and be taken as void.
    probe<"commit: making the results that it voids durable">();
    sync_directory(handle_, manager_.options.model_dir);
  }
  return mark;
}

void Save::write_in_background(CheckpointManager::WriteFiles write_files,
                               DataloaderState dataloader) {
  auto body = [this, write_files = std::move(write_files),
               dataloader = std::move(dataloader)]() mutable {
    try {
      write(write_files, dataloader);
      write_files = nullptr;  // Frees the snapshot.
      if (manager_.rank == 0) {
        await_receipts();
      } else {
        leave_receipt();
      }
    } catch (...) {
      background_failure_ = std::current_exception();  // finish() throws it.
    }
  };
  background_ = manager_.env.tasks.spawn("saver", std::move(body));
}

std::string Save::receipt_path(int rank) const {
  return join_path(store_->staging_folder(id_), fmt::format(".receipt-{}", rank));
}

// The training thread owns the collectives, so in the background receipts go through storage. That
// only hastens the commit: finish() exchanges them again, so a failure here costs nothing.
void Save::leave_receipt() {
  attempt([&] {
    handle_.retry([&] {
      const auto writer = handle_.storage().create(receipt_path(manager_.rank));
      write_all(*writer, seal(receipt_));
      writer->close();
    });
    return std::string();
  });
}

void Save::await_receipts() {
  Tasks& tasks = manager_.env.tasks;
  const Duration deadline = tasks.now() + kLongestWaitForReceipts;
  std::vector<std::string> receipts = {receipt_};
  Duration pause = kFirstPoll;
  while (succeeded(receipts.back()) && std::cmp_less(receipts.size(), manager_.world_size)) {
    const std::string path = receipt_path(static_cast<int>(receipts.size()));
    std::string text;
    attempt([&] {
      if (handle_.storage().file_system() != nullptr) handle_.storage().list(parent_path(path));
      text = read_file(handle_.storage(), path, kMaxManifestBytes);
      return std::string();
    });
    if (is_sealed(text)) {
      receipts.push_back(text.substr(0, text.rfind("\"checksum\"")));
      continue;
    }
    if (tasks.now() >= std::min(deadline, give_up_at_.load())) return;
    tasks.sleep(pause);
    pause = std::min(pause * 3 / 2, kLongestPoll);
  }
  if (!succeeded(receipts.back())) return;
  commit_once(receipts);
  manager_.request_pass();
}

void Save::stop_background(Duration grace) {
  if (!background_) return;
  give_up_at_ = manager_.env.tasks.now() + grace;
  background_.reset();
}

void Save::release_step() noexcept {
  if (std::exchange(holds_step_, false)) manager_.locks.end_save();
}

}  // namespace derail
