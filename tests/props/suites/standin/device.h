#pragma once

#include <c10/core/Device.h>

namespace derail::testing {

/// An accelerator made of host memory, which is as strict as a GPU about where data lives: an
/// operator that is given tensors from both sides throws, and reading through one of its pointers
/// crashes. It computes with the CPU's operators, at once, so it shows nothing about streams.
///
/// The first call registers it as LibTorch's PrivateUse1 device, for the rest of the process.
c10::Device stand_in_device();

}  // namespace derail::testing
