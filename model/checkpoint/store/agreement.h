#pragma once

// How ranks come to fail together.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "model/env/collectives.h"

namespace derail {

/// Runs `work`, and packs its result, or the Error that it throws, as a message for other ranks.
std::string attempt(const std::function<std::string()>& work);

bool succeeded(std::string_view message);

/// The results in one such message from each rank. If any failed, throws as that rank did, with
/// "<action> failed on rank <r>: <cause>". Damage goes before other failures.
std::vector<std::string> results_of(std::vector<std::string> messages, std::string_view action);

/// Every rank's result of `work`, or the same error on all.
std::vector<std::string> agree(Peers& peers, std::string_view purpose, std::string_view action,
                               const std::function<std::string()>& work);

}  // namespace derail
