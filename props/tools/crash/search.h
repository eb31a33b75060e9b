#pragma once

#include "props/tools/crash/campaign.h"

namespace derail::props::crash {

/// Tries the states of a run that has ended, for as long as `options` allows. Throws UnfitCheck.
Findings search_states(const Options& options, Trials& trials);

}  // namespace derail::props::crash
