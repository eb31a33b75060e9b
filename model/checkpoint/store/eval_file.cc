#include "model/checkpoint/store/eval_file.h"

#include <algorithm>

#include "model/checkpoint/prune/scoring.h"
#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/step_names.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/env/probe.h"

namespace derail {
namespace {

constexpr std::uint64_t kTailBytes = 256;

FilePart read_tail(RetryingStorage& handle, const std::string& path) {
  FilePart tail;
  const bool exists = handle.succeeds_unless(StorageCode::not_found, [&] {
    const auto reader = handle.storage().open(path);
    tail.file_bytes = reader->size();
    tail.bytes.resize(std::min(tail.file_bytes, kTailBytes));
    read_fully(*reader, tail.file_bytes - tail.bytes.size(), tail.bytes);
  });
  return exists ? tail : FilePart{};
}

std::string on_a_new_line(std::string_view before, std::string_view lines) {
  return std::string(before.empty() || before.ends_with('\n') ? "" : "\n").append(lines);
}

/// False if a short write let another process's line into the middle of these.
bool append_whole(RetryingStorage& handle, const std::string& path, std::string_view lines) {
  const FilePart tail = read_tail(handle, path);
  const std::string bytes = on_a_new_line(tail.bytes, lines);
  const auto writer = handle.storage().file_system()->append(path);
  const std::string_view rest = std::string_view(bytes).substr(writer->write(bytes));
  write_all(*writer, rest);
  writer->sync();
  writer->close();
  return rest.empty() ||
         read_eval_text(handle.storage(), path).find(lines, tail.file_bytes) != std::string::npos;
}

}  // namespace

std::uint64_t tail_checksum(std::string_view text) {
  if (text.empty()) return 0;
  return hash_bytes(text.substr(text.size() - std::min<std::uint64_t>(text.size(), kTailBytes)));
}

std::string read_eval_text(Storage& storage, const std::string& path) {
  try {
    return read_file(storage, path, kMaxEvalFileBytes);
  } catch (const StorageError& error) {
    if (error.code() != StorageCode::not_found) throw;
    return {};
  }
}

EvalMark mark_eval_file(RetryingStorage& handle, const std::string& model_dir) {
  const FilePart tail = read_tail(handle, join_path(model_dir, kEvalFileName));
  return {.length_bytes = tail.file_bytes, .tail_checksum = tail_checksum(tail.bytes)};
}

void append_eval_lines(RetryingStorage& handle, const std::string& model_dir,
                       std::string_view lines) {
  const std::string path = join_path(model_dir, kEvalFileName);
  Storage& storage = handle.storage();
  FileSystem* files = storage.file_system();
  if (files == nullptr) {
    std::string text = handle.retry([&] { return read_eval_text(storage, path); });
    text += on_a_new_line(text, lines);
    handle.retry([&] { write_file(storage, path, text); });
    return;
  }
  // A second attempt may repeat a line, which changes nothing.
  const auto append = [&] {
    while (!append_whole(handle, path, lines)) {
      probe<"corner: another process wrote into the middle of a result">();
    }
  };
  if (!handle.succeeds_unless(StorageCode::not_found, append)) {
    make_durable_directories(handle, model_dir);
    handle.retry(append);
  }
  sync_directory(handle, model_dir);
}

std::string restate_results(const EvalLog& log, std::span<const CheckpointInfo> complete) {
  const ResultMatcher matcher(complete, log);
  std::string lines;
  for (auto result = log.results.begin(); result != log.results.end();) {
    const EvalResult& first = *result;
    Metrics metrics;
    for (; result != log.results.end() && result->offset == first.offset; ++result) {
      metrics.emplace_back(log.metrics[result->metric], result->value);
    }
    // The last one says which checkpoints await their eval, also if its own is not there.
    const bool only_marks_progress =
        result == log.results.end() &&
        std::ranges::count(complete, first.step, &CheckpointInfo::step) == 0;
    if (only_marks_progress) probe<"corner: the last result to restate has no checkpoint">();
    if (only_marks_progress || matcher.checkpoint_of(first)) {
      lines += format_eval_line(first.step, metrics);
    }
  }
  return lines;
}

}  // namespace derail
