#pragma once

#include <functional>
#include <string>

#include "model/backends/rendezvous.h"

namespace derail::props {

/// Runs `rank` in `count` forked processes that meet on loopback, and returns what rank 0 returns.
/// If any fails, it throws Error with the cause, not with the lost peer that the others then
/// report. The ranks get the signal that sets interrupted(), and die with this process.
///
/// Call it before this process has threads or has used CUDA.
std::string run_local_ranks(int count, const std::function<std::string(const Rendezvous&)>& rank);

/// Gloo announces its connections on std::cout, where they would spoil the program's JSON.
void silence_gloo();

}  // namespace derail::props
