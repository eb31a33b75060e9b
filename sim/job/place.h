#pragma once

// Python stacks, which arrive as faulthandler writes them: a line for each frame, innermost first.

#include <string>
#include <string_view>
#include <vector>

namespace derail::sim::job {

/// Tells the user's code from the rest. Each folder ends in '/'.
struct CodeFolders {
  std::vector<std::string> libraries;
  std::string derail;
  /// Where the job runs. Its files are named from here.
  std::string working;
};

/// The user's line and the library function under it: "train.py:71 save_state". Empty if the stack
/// is.
std::string place_of(std::string_view stack, const CodeFolders& folders);

/// The user's frames, and the innermost few of libraries, outermost first.
std::vector<std::string> frames_of(std::string_view stack, const CodeFolders& folders);

}  // namespace derail::sim::job
