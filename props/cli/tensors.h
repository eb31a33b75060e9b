#pragma once

// derail is two programs with one command line. `derail` links no LibTorch; where a command needs
// it, the command throws NeedsTensors and `derail-tensors` takes the process over. So a command
// must find that out before it has any effect, and before it reads a pipe.

#include <string>
#include <string_view>
#include <vector>

namespace derail::cli {

inline constexpr std::string_view kHowToGetTensors =
    "Those are in a second program, derail-tensors, which is not here.\n"
    "`./dev build` in a checkout of derail makes it. Then run build/derail, or set "
    "DERAIL_TENSORS=CHECKOUT/build/derail-tensors.";

/// In the program without LibTorch, throws NeedsTensors as "<what> needs tensors."
void require_tensors(std::string_view what);

/// The same, but only if there is a second program to go on in.
void prefer_tensors();

/// Replaces this process with the second program. If that cannot be, returns why, and the way out.
std::string hand_over(const std::vector<std::string_view>& arguments);

/// Opens the device in this process, and makes it deterministic. In the program without LibTorch,
/// where the device is the CPU, it does nothing.
void prepare_device(const std::string& name);

}  // namespace derail::cli
