#include "props/tools/run/kept_jobs.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <vector>

#include "model/env/error.h"
#include "model/env/files.h"
#include "model/env/hash.h"
#include "model/text/words.h"
#include "props/findings/listing.h"
#include "props/harness/terminal.h"
#include "props/tools/run/secrets.h"
#include "sim/process/paths.h"
#include "sim/process/real_file.h"

namespace derail::props::job {
namespace {

/// It also tells derail's folder from one of the user's.
constexpr const char* kGuideName = "derail-kept.txt";
constexpr std::string_view kGuide =
    "derail run has kept this of the run in the scenario file of the same name.\n"
    "job-N/rank-R.log is what a rank printed. job-N/files has what the run had written when that\n"
    "job ended, which is what the next job found. Secrets are hidden in both.\n";

constexpr std::size_t kMostOutputsListed = 4;
constexpr std::uint64_t kListedOutputBytes = 64 << 10;

std::string read_part(const Descriptor& file, std::uint64_t offset, std::uint64_t size) {
  std::string bytes(size, '\0');
  bytes.resize(
      std::max<ssize_t>(::pread(file.get(), bytes.data(), size, static_cast<off_t>(offset)), 0));
  return bytes;
}

std::string output_within(const std::string& path, std::uint64_t limit) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto status = sim::look_at(file);
  if (!status) return {};
  if (status->size_bytes <= limit) return sim::read_rest(file);
  // Whole lines, so that no secret is cut into parts that would not be recognised.
  std::string start = read_part(file, 0, limit / 2);
  std::string end = read_part(file, status->size_bytes - limit / 2, limit / 2);
  start.erase(start.find_last_of("\r\n") + 1);
  end.erase(0, std::min(end.find_first_of("\r\n"), end.size()));
  return fmt::format("{}(derail has left out {} here){}", start,
                     counted(status->size_bytes - start.size() - end.size(), "byte"), end);
}

/// Of the same length, so that a pickle or an archive keeps its offsets.
std::string with_secrets_starred(std::string bytes, const sim::job::JobFolders& folders) {
  for (const auto& [secret, name] : folders.secrets) {
    bytes = replaced(std::move(bytes), secret, std::string(secret.size(), '*'));
  }
  return bytes;
}

/// As stories name it, where that is a path which stays within a folder.
std::string kept_name(const std::string& path, const sim::job::JobFolders& folders) {
  const std::string shown = folders.shown(path);
  if (shown.starts_with('/')) return "elsewhere" + shown;
  return shown.starts_with("./") ? "working-folder" + shown.substr(1) : shown;
}

struct KeptFile {
  std::string real, name;
  sim::RealFile status;
};

/// Returns why it is not kept, or nothing.
std::string keep_file(const KeptFile& file, const std::string& path,
                      const sim::job::JobFolders& folders) {
  std::error_code error;
  if (file.status.kind == EntryKind::directory) {
    std::filesystem::create_directories(path, error);
  } else if (file.status.kind == EntryKind::symlink) {
    const std::string target = sim::target_if_symlink(file.real);
    std::filesystem::create_directories(parent_path(path), error);
    std::filesystem::create_symlink(folders.in_users_terms(target), path, error);
  } else if (file.status.kind != EntryKind::file) {
    return "it is no plain file";
  } else {
    const Descriptor opened(::open(file.real.c_str(), O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
    if (opened.get() < 0) return "it cannot be read";
    write_output(path, with_secrets_starred(sim::read_rest(opened), folders));
  }
  return error ? error.message() : "";
}

/// Throws Error.
void add_tree(const std::string& folder, bool is_top, Hasher& hasher) {
  for (const std::string& name : sim::names_in(folder)) {
    if (is_top && name == kGuideName) continue;
    const std::string path = join_path(folder, name);
    const EntryKind kind = sim::look_at(path).value_or(sim::RealFile()).kind;
    const std::string bytes = kind == EntryKind::file ? sim::read_rest(sim::open_to_read(path))
                                                      : sim::target_if_symlink(path);
    hasher.add(fmt::format("{} {}/{}/{}", static_cast<int>(kind), name, bytes.size(), bytes));
    if (kind == EntryKind::directory) add_tree(path, false, hasher);
  }
  hasher.add("/");
}

std::string guide_for(const std::string& folder) {
  Hasher hasher;
  add_tree(folder, true, hasher);
  return fmt::format(
      "{}A later run replaces this folder, unless you have changed it. Checksum: {}\n", kGuide,
      to_hex(hasher.value()));
}

/// Whether it is a folder of put_beside's, with nothing added, removed or changed since.
bool is_as_kept(const std::string& folder) {
  const auto is = [](const std::string& path, EntryKind kind) {
    const auto there = sim::look_at(path);
    return there && there->kind == kind;
  };
  const std::string guide = join_path(folder, kGuideName);
  try {
    return is(folder, EntryKind::directory) && is(guide, EntryKind::file) &&
           sim::read_rest(sim::open_to_read(guide)) == guide_for(folder);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void keep_job(const sim::job::RunFiles& files, int number, int ranks, const std::string& folder,
              const KeptLimits& limits) {
  const std::string own = fmt::format("{}/job-{}", folder, number);
  for (int rank = 0; rank < ranks; ++rank) {
    write_output(
        fmt::format("{}/rank-{}.log", own, rank),
        files.in_users_terms(output_within(files.output_file(number, rank), limits.output_bytes)));
  }
  std::vector<KeptFile> written;
  for (int disk = 0; disk < files.disks(); ++disk) {
    const std::string machine = files.disks() == 1 ? "" : fmt::format("machine-{}/", disk);
    for (const auto& [path, file] : files.history().files_on(disk)) {
      const std::string real = files.real(file);
      if (const auto status = sim::look_at(real)) {
        written.push_back({real, machine + kept_name(path, files.folders()), *status});
      }
    }
  }
  // Symlinks come last, so that nothing is written through one.
  std::ranges::stable_sort(written, {}, [](const KeptFile& file) {
    return std::pair(file.status.kind == EntryKind::symlink, file.status.size_bytes);
  });
  std::string left_out;
  std::uint64_t room = limits.file_bytes;
  for (const KeptFile& file : written) {
    const std::uint64_t size = file.status.kind == EntryKind::file ? file.status.size_bytes : 0;
    const std::string why =
        size > room ? fmt::format("its {} are past the limit", counted(size, "byte"))
                    : keep_file(file, fmt::format("{}/files/{}", own, file.name), files.folders());
    if (why.empty()) room -= size;
    if (!why.empty()) left_out += fmt::format("{}: {}\n", file.name, why);
  }
  if (!left_out.empty()) write_output(own + "/left-out.txt", left_out);
}

Json kept_outputs(const std::string& folder) {
  std::vector<std::pair<std::string, std::string>> outputs;
  for (int number = kMaxJobsInRun; number > 0; --number) {
    for (int rank = 0; rank < kMaxRanks; ++rank) {
      std::string text = output_within(fmt::format("{}/job-{}/rank-{}.log", folder, number, rank),
                                       kListedOutputBytes);
      if (text.empty()) continue;
      outputs.emplace_back(fmt::format("What rank {} of job {} printed", rank, number),
                           std::move(text));
    }
  }
  std::ranges::stable_partition(outputs, [](const auto& each) {
    return each.second.find("Traceback (most recent call last)") != std::string::npos;
  });
  Json listings = Json::array();
  for (const auto& [title, text] : outputs | std::views::take(kMostOutputsListed)) {
    listings.push_back(output_listing(title, without_quoted_secrets(text)));
  }
  return listings;
}

std::string put_beside(const std::string& folder, const std::string& scenario_file) {
  using enum std::filesystem::copy_options;
  const std::string stem = std::filesystem::path(scenario_file).replace_extension();
  std::string target = stem;
  for (int number = 2; sim::look_at(target) && !is_as_kept(target); ++number) {
    target = fmt::format("{}.{}", stem, number);
  }
  remove_tree(target);
  // First, since this makes the folder. Until it has its checksum, nothing here is removed.
  write_output(join_path(target, kGuideName), kGuide);
  std::error_code error;
  std::filesystem::copy(folder, target, recursive | copy_symlinks, error);
  if (error) throw Error(fmt::format("{}: {}", target, error.message()));
  write_output(join_path(target, kGuideName), guide_for(target));
  return target;
}

}  // namespace derail::props::job
