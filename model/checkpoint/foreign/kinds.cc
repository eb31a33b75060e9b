#include "model/checkpoint/foreign/kinds.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "model/checkpoint/foreign/siblings.h"
#include "model/env/files.h"

namespace derail {
namespace {

/// With '#' for each word that has a digit in it: a rank, a step, a time or a hash.
std::string kind_of_file(std::string_view name) {
  std::string kind;
  while (!name.empty()) {
    const auto end =
        std::ranges::find_if(name, [](unsigned char sign) { return std::isalnum(sign) == 0; });
    const std::string_view word = name.substr(0, std::max<std::size_t>(end - name.begin(), 1));
    kind += word.find_first_of("0123456789") == std::string_view::npos ? word : "#";
    name.remove_prefix(word.size());
  }
  return kind;
}

/// A save of the weights alone is meant to differ, and a folder that was trained into is no sample.
bool is_comparable(const Item& item) {
  return item.layout != Origin::derail && item.contents.has_optimizer &&
         !nested_checkpoint(item.folder, item.layout);
}

}  // namespace

std::vector<UnevenKind> uneven_kinds(std::span<Item* const> series) {
  std::vector<std::size_t> compared;
  std::map<std::pair<bool, std::string>, UnevenKind> kinds;
  for (std::size_t index = 0; index < series.size(); ++index) {
    const Item& item = *series[index];
    if (!is_comparable(item)) continue;
    compared.push_back(index);
    for (const auto& [name, file] : item.folder.files) {
      // Links and hidden files come from people, file managers and NFS.
      if (file.is_link || base_name(name).starts_with('.') || has_rule_for(item.layout, name))
        continue;
      for (const bool has_bytes : {false, file.size_bytes > 0}) {
        UnevenKind& kind = kinds[{has_bytes, kind_of_file(name)}];
        kind.example = name;
        kind.has_bytes = has_bytes;
        if (kind.holders.empty() || kind.holders.back() != index) kind.holders.push_back(index);
      }
    }
  }
  std::vector<UnevenKind> uneven;
  std::set<std::vector<std::size_t>> seen{compared};
  for (auto& [key, kind] : kinds) {
    if (!seen.insert(kind.holders).second) continue;
    if (2 * kind.holders.size() >= compared.size() - 1) {
      std::ranges::set_difference(compared, kind.holders, std::back_inserter(kind.lackers));
    }
    uneven.push_back(std::move(kind));
  }
  return uneven;
}

}  // namespace derail
