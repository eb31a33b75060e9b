#include "sim/job/folders.h"

#include "model/text/words.h"
#include "sim/process/paths.h"

namespace derail::sim::job {

Zones JobFolders::zones(Layer& rest, Layer& caches, Layer& shared_memory) const {
  Zones zones{
      &rest, &caches, {{scratch, nullptr}, {temporary, nullptr}, {fresh(), &rest}}, temporary};
  zones.folders[canonical_path("/dev/shm")] = &shared_memory;
  // They may lie in a cache, or in /dev/shm.
  for (const std::string& own : {working, named}) zones.folders.try_emplace(own, &rest);
  return zones;
}

std::string JobFolders::shown(const std::string& path) const {
  if (const auto within = path_within(path, named)) return in_users_terms(*within);
  const auto nearby = path_within(path, working);
  return in_users_terms(!nearby ? path : named.empty() ? *nearby : "./" + *nearby);
}

std::string JobFolders::in_users_terms(std::string text) const {
  for (const auto& [secret, name] : secrets) text = replaced(std::move(text), secret, name);
  return replaced(std::move(text), fresh(), "{}");
}

}  // namespace derail::sim::job
