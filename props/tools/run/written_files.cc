#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "model/text/words.h"
#include "props/findings/text.h"
#include "props/tools/run/report.h"
#include "sim/job/file_writes.h"
#include "sim/job/pattern.h"
#include "sim/process/paths.h"

namespace derail::props::job {
namespace {

using sim::job::name_pattern;
using Names = std::vector<std::string>;

constexpr std::size_t kMostNamesShown = 8;

/// One name for each pattern. It is the pattern itself if that stands for several paths.
Names names_of(const std::set<std::string>& paths, const Reference& reference) {
  std::map<std::string, std::string> by_pattern;
  for (const std::string& path : paths) {
    const std::string name = reference.shown(path);
    const auto [entry, is_new] = by_pattern.try_emplace(name_pattern(name), name);
    if (!is_new) entry->second = entry->first;
  }
  Names names;
  for (const auto& [pattern, name] : by_pattern) names.push_back(name);
  return names;
}

std::string some_of(Names names) {
  for (std::string& name : names) name = shortened(name, 160);
  return in_prose(names, kMostNamesShown);
}

struct Written {
  std::set<std::string> saves, latest, others, removed, found;
};

Written written_by(const Reference& reference) {
  Written written;
  std::set<std::string> patterns;
  for (const FileWrite& write : reference.uninterrupted.writes) {
    const std::optional<WrittenFile> save = reference.saves.made_by(write);
    if (save) written.saves.insert(save->path);
    for (const WrittenFile& file : write.files) {
      patterns.insert(name_pattern(file.path));
      const auto has_it = [&](const auto& latest) { return latest.kind.has(file); };
      if (std::ranges::any_of(reference.saves.latest_kinds, has_it))
        written.latest.insert(file.path);
      const bool in_save = save && sim::lies_in(file.path, save->path);
      if (!file.is_folder && !in_save) written.others.insert(file.path);
    }
    for (const WrittenFile& file : write.removed) {
      if (file.job == 0) written.removed.insert(file.path);
    }
  }
  std::erase_if(written.others,
                [&](const std::string& path) { return written.saves.contains(path); });
  for (const auto& [pattern, path] : reference.uninterrupted.originals_read) {
    if (patterns.contains(pattern) && sim::job::may_hold_tensors(path)) written.found.insert(path);
  }
  return written;
}

}  // namespace

void describe_written_files(const Reference& reference, Report& report) {
  const Written written = written_by(reference);
  Names sentences;
  const auto add = [&](const char* key, const std::set<std::string>& paths, std::string_view form) {
    const Names names = names_of(paths, reference);
    report.json["files"][key] = names;
    if (!names.empty()) sentences.push_back(fmt::format(fmt::runtime(form), some_of(names)));
  };
  add("saves", written.saves, "The job saves {}.");
  add("latest", written.latest, "{{latest}} stood for the last written of {}.");
  add("also_written", written.others,
      written.saves.empty() ? "The job writes {}." : "It also writes {}.");
  add("removed", written.removed, "Of your existing files, it removes {}.");
  if (!sentences.empty())
    sentences.emplace_back("This all happened in a private copy, so your files are unchanged.");
  add("resumed_from", written.found,
      "It finds and loads {}, so what was tested is a job that resumes from your files. To test "
      "it from its start, give it an empty folder to save in.");
  report.details += beside_label("Files", sentences);
}

std::string why_no_update(const Reference& reference) {
  std::set<std::string> loaded;
  for (const auto& [pattern, path] : reference.uninterrupted.originals_read) {
    if (sim::job::may_hold_tensors(path)) loaded.insert(path);
  }
  return fmt::format(
      "the job makes no update that derail can see. An update is a step of a torch.optim.Optimizer "
      "after a backward pass, in one of the job's ranks. {}",
      loaded.empty()
          ? "If the job has found the files of a finished run, give it an empty folder to save in."
          : fmt::format("The job read {}. If that is from a finished run, give the job an empty "
                        "folder to save in.",
                        some_of(names_of(loaded, reference))));
}

}  // namespace derail::props::job
