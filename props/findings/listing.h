#pragma once

// Lines of the user's own that the HTML page shows with a finding: source code, and output.

#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "model/text/json.h"

namespace derail::props {

/// The text of a file that a story names. Empty if it is not the user's, or cannot be read.
using SourceReader = std::function<std::string(const std::string& file)>;

/// A list with an entry for each of the last few Python files that `story` points into, as
/// `train.py:35` or as a traceback does. An entry has a `title`, and `lines` around those places,
/// each with its `number`, its `text` and whether it is `marked`.
Json source_listings(std::span<const std::string> story, const SourceReader& read);

/// Such an entry for the end of `output`, with no numbers.
Json output_listing(std::string title, std::string_view output);

}  // namespace derail::props
