#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/checkpoint/foreign/inventory.h"

namespace derail {

/// What an entry of a model directory is, by its name and structure, if it is not ours. A
/// checkpoint comes back as Condition::incomplete, to be judged.
std::optional<Item> recognise(Storage& storage, const Entry& entry, const std::string& path);

/// The layout that the files of a folder show, whatever its name.
std::optional<Origin> structure_of(const Folder& folder);

/// Judges each item that recognise left incomplete, by itself and by its siblings. Sorts `items`.
void judge_items(Storage& storage, std::vector<Item>& items);

}  // namespace derail
