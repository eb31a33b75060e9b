#pragma once

// What `derail ckpt` prints.

#include "model/checkpoint/foreign/export.h"
#include "model/checkpoint/foreign/prune.h"
#include "model/checkpoint/foreign/verify.h"
#include "props/cli/command.h"

namespace derail::cli {

Result list_result(const Plan& plan);
Result prune_result(const Plan& plan, PruneMode mode);
Result verify_result(const Verification& verification);
/// Lines on what it did not take for a checkpoint, each after a newline.
std::string passed_over_text(const Verification& verification);
Result export_result(const Export& exported, const std::string& out);

}  // namespace derail::cli
