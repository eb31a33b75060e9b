#include "sim/job/saved_files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "model/env/error.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "sim/job/file_writes.h"
#include "sim/job/run_files.h"
#include "sim/job/servers.h"

namespace derail::sim::job {
namespace {

constexpr std::chrono::minutes kReadingLimit{5};
constexpr std::uint64_t kLargestJsonBytes = 1 << 20;
/// What it remembers takes about 1 KiB for each.
constexpr std::size_t kMostTensorsKnown = 200'000;

/// What is read as one.
struct ReadUnit {
  WrittenFile written;
  std::string real;
  Hasher bytes;
};

bool is_shard(const std::string& path) {
  return path.ends_with(".distcp") || path.ends_with("/.metadata") ||
         path.ends_with("_model_states.pt") || path.ends_with("_optim_states.pt");
}

void add_file_bytes(const std::string& real, Hasher& hasher) {
  const Descriptor file(::open(real.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 1 << 16> buffer{};
  for (ssize_t count = 0; (count = ::read(file.get(), buffer.data(), buffer.size())) > 0;) {
    hasher.add({buffer.data(), static_cast<std::size_t>(count)});
  }
}

/// All that the reader sends, up to its end or the limit.
std::string await_answer(const NewRank& reader, const std::function<bool()>& keep_going) {
  const Deadline deadline = deadline_in(kReadingLimit);
  ::send(reader.connection.get(), "!", 1, MSG_NOSIGNAL);
  std::string answer;
  std::array<char, 1 << 16> buffer{};
  while (std::chrono::steady_clock::now() < deadline && (!keep_going || keep_going())) {
    pollfd waiting{reader.connection.get(), POLLIN};
    if (::poll(&waiting, 1, 200) <= 0) continue;
    const ssize_t count = ::recv(waiting.fd, buffer.data(), buffer.size(), 0);
    if (count <= 0) return answer;
    answer.append(buffer.data(), count);
  }
  ::kill(reader.process, SIGKILL);
  if (keep_going && !keep_going()) throw Error("interrupted.");
  return {};
}

/// Takes it from the front of `answer`.
FileContents read_contents(std::string_view& answer) {
  const std::size_t end = answer.find('\n');
  if (end == std::string_view::npos) return {.error = "its reader crashed, or took too long"};
  const Json head = parse_json(answer.substr(0, end), "the reader of a job's files");
  answer.remove_prefix(end + 1);
  if (head.contains("error")) return {.error = head["error"]};
  FileContents contents{.has_empty_model = head.at("empty_model")};
  for (const Json& each : head.at("tensors")) {
    contents.tensors.push_back({each.at("name"), each.at("shape"), each.at("float"),
                                each.at("digest"), read_sketch(each, answer)});
  }
  return contents;
}

}  // namespace

std::vector<SavedFile> SavedFileReader::read(const Servers& servers, const RunFiles& files,
                                             const std::function<bool()>& keep_going) {
  std::vector<SavedFile> saved;
  std::map<std::string, ReadUnit> units;
  for (const auto& [path, file] : files.history().files()) {
    const Found found = files.view(file.disk).find(path, true);
    if (!found.is(EntryKind::file) || found.is_original()) continue;
    if (path.ends_with(".json") && found.file->size_bytes <= kLargestJsonBytes) {
      FileContents json{.text = read_rest(open_to_read(found.real))};
      saved.push_back({file, std::make_shared<const FileContents>(std::move(json))});
    }
    // TensorBoard's logs are binary too.
    if (!may_hold_tensors(found.real) || path.find("tfevents") != std::string::npos) continue;
    const bool in_folder = is_shard(path);
    ReadUnit& unit = units[in_folder ? parent_path(path) : path];
    if (file.written >= unit.written.written) unit.written = file;
    unit.real = in_folder ? parent_path(found.real) : found.real;
    if (in_folder) unit.bytes.add(base_name(path));
    add_file_bytes(found.real, unit.bytes);
  }

  std::size_t tensors = 0;
  for (const auto& [hash, contents] : known_) tensors += contents->tensors.size();
  if (tensors > kMostTensorsKnown) known_.clear();
  std::map<std::uint64_t, std::string> unknown;
  for (const auto& [path, unit] : units) {
    if (!known_.contains(unit.bytes.value())) unknown[unit.bytes.value()] = unit.real;
  }
  if (!unknown.empty()) {
    Json order = {{"reads", Json::array()}};
    for (const auto& [hash, real] : unknown) order["reads"].push_back(real);
    const std::string answer = await_answer(servers.fork_rank(0, 1, order), keep_going);
    std::string_view rest = answer;
    for (const auto& [hash, real] : unknown) {
      known_[hash] = std::make_shared<const FileContents>(read_contents(rest));
    }
  }
  for (auto& [path, unit] : units) {
    unit.written.path = path;
    saved.push_back({std::move(unit.written), known_.at(unit.bytes.value())});
  }
  std::ranges::sort(saved, {}, [](const SavedFile& each) { return each.written.path; });
  return saved;
}

}  // namespace derail::sim::job
