#pragma once

#include <c10/core/Device.h>

#include <string_view>

namespace derail {

/// The device that "cpu", "cuda" or "cuda:N" names, made the calling thread's current one. Plain
/// "cuda" is GPU number `local_rank`. Throws UsageError, with the reason, if it cannot be used.
c10::Device open_device(std::string_view name, int local_rank = 0);

/// Makes LibTorch's operators give the same bits on every run, in the whole process. Call it before
/// the first operator runs on `device`.
void use_deterministic_algorithms(const c10::Device& device);

}  // namespace derail
