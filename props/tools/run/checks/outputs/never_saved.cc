#include "props/tools/run/checks/outputs/never_saved.h"

#include <fmt/format.h>

#include <filesystem>

#include "model/text/words.h"
#include "props/tools/run/checks/outputs/causes.h"
#include "sim/job/pattern.h"
#include "sim/process/paths.h"

namespace derail::props::job {

std::optional<Difference> find_never_saved(const sim::job::JobLog& log,
                                           const Reference& reference) {
  std::optional<WrittenFile> last;
  std::set<std::filesystem::path> written;
  for (const FileWrite& write : log.writes) {
    if (const auto save = reference.saves.made_by(write)) last = save;
    for (const auto* files : {&write.files, &write.removed}) {
      for (const WrittenFile& file : *files) written.insert(file.path);
    }
  }
  if (!last) return std::nullopt;
  const std::filesystem::path folder = std::filesystem::path(last->path).parent_path();
  const auto is_never_saved = [&](const std::string& text) {
    const auto named = std::filesystem::path(text).lexically_normal();
    const std::filesystem::path sibling = folder / named.filename();
    return named.has_parent_path() && sibling.string().ends_with(named.string()) &&
           sim::job::name_pattern(sibling.string()) == sim::job::name_pattern(last->path) &&
           !written.contains(sibling);
  };
  for (const sim::job::SavedFile& file : log.saved) {
    if (!sim::lies_in(file.written.path, last->path)) continue;
    const Json json = Json::parse(file.contents->text, nullptr, false);
    if (!json.is_object()) continue;
    for (const auto& [key, value] : json.items()) {
      if (!value.is_string() || !is_never_saved(value)) continue;
      const std::string name = reference.shown(file.written.path);
      return Difference{
          .cause = &kNeverSaved,
          .text = fmt::format("{} has {} as its {}   {}\nbut the job never saves that", name,
                              value.get<std::string>(), shortened(key), file.written.place.line),
          .site = sim::job::Site{file.written.place.function, sim::job::name_pattern(name)}};
    }
  }
  return std::nullopt;
}

}  // namespace derail::props::job
