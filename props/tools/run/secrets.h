#pragma once

// Keeps tokens and passwords out of all that `derail run` prints and writes.

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "props/tools/run/workload.h"

namespace derail::props::job {

/// Whether an option or a variable with this name plainly holds a secret: --hub_token does, and
/// --pad_token and --max_tokens do not.
bool names_a_secret(std::string_view name);

/// Puts ${VARIABLE} in place of each secret in the job's words, lists those variables in the job,
/// and sets them in this process. The value of a variable that is set already keeps that name.
JobSpec without_secrets(JobSpec job);

/// Puts the values back, from the environment. Throws UsageError, naming a variable that is unset.
JobSpec with_secrets(JobSpec job);

/// Those of the config files that `words` name, each under the name of a variable.
std::map<std::string, std::string> secrets_in_configs(const std::vector<std::string>& words,
                                                      const std::string& directory);

/// `source`, a Python file, with *** for each string that follows the name of a secret on its line,
/// and for the password of an address.
std::string without_written_secrets(std::string_view source);
/// The same for the lines of source that a traceback in `output` quotes.
std::string without_quoted_secrets(std::string_view output);

/// Each secret in the environment or in `more`, the longest first, with the ${VARIABLE} that stands
/// for it.
std::vector<std::pair<std::string, std::string>> secrets_to_hide(
    const std::map<std::string, std::string>& more = {});

}  // namespace derail::props::job
