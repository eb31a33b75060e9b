#include "props/tools/run/secrets.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <ranges>
#include <span>

#include "model/env/error.h"
#include "model/text/words.h"
#include "sim/process/real_file.h"

namespace derail::props::job {
namespace {

/// A shorter value would also match all sorts of other text.
constexpr std::size_t kShortestHiddenSecret = 6;
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
constexpr std::string_view kOwnPrefix = "DERAIL_SECRET_";
constexpr std::uint64_t kLargestConfigBytes = 1 << 20;
constexpr auto kConfigEndings = std::to_array<std::string_view>(
    {".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".config", ".env"});

constexpr auto kSecretWords = std::to_array<std::string_view>(
    {"SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "APIKEY", "CREDENTIAL", "CREDENTIALS"});
constexpr auto kBeforeSecretKey =
    std::to_array<std::string_view>({"API", "ACCESS", "SECRET", "PRIVATE", "AUTH", "ACCOUNT",
                                     "LICENSE", "WANDB", "OPENAI", "COMET", "AWS", "HUB", "HF"});
/// A tokenizer's, or a model's.
constexpr auto kBeforePlainToken = std::to_array<std::string_view>(
    {"PAD",  "PADDING", "EOS",  "BOS",         "UNK",   "SEP",   "CLS",   "MASK",  "START",
     "END",  "STOP",    "PER",  "SPECIAL",     "IMAGE", "VIDEO", "AUDIO", "CLASS", "CONCAT",
     "NEXT", "FIRST",   "LAST", "PLACEHOLDER", "MAX",   "NUM",   "EOT",   "EOD",   "INITIALIZER"});

/// In capitals: "--hubToken" and "hub.token" both give HUB and TOKEN.
std::vector<std::string> words_of_name(std::string_view name) {
  std::vector<std::string> words;
  unsigned char last = '-';
  for (const unsigned char c : name) {
    const bool begins =
        std::isalnum(last) == 0 || (std::islower(last) != 0 && std::isupper(c) != 0);
    last = c;
    if (std::isalnum(c) == 0) continue;
    if (begins) words.emplace_back();
    words.back() += static_cast<char>(std::toupper(c));
  }
  return words;
}

/// In scheme://user:password@host; empty if `text` has none.
std::string password_in(std::string_view text) {
  const std::size_t scheme = text.find("://");
  if (scheme == std::string_view::npos) return {};
  text.remove_prefix(scheme + 3);
  text = text.substr(0, text.find('/'));
  const std::size_t at = text.rfind('@');
  const std::size_t colon = text.find(':');
  return at != std::string_view::npos && colon < at
             ? std::string(text.substr(colon + 1, at - colon - 1))
             : "";
}

std::vector<std::pair<std::string, std::string>> environment() {
  std::vector<std::pair<std::string, std::string>> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = std::min(text.find('='), text.size());
    variables.emplace_back(text.substr(0, equals), text.substr(std::min(equals + 1, text.size())));
  }
  return variables;
}

std::string placeholder_of(std::string_view variable) { return fmt::format("${{{}}}", variable); }

auto lists_of(JobSpec& job) {
  return std::array{&job.command, &job.resume_arguments, &job.other_arguments};
}

std::string own_name(std::string_view option) {
  return fmt::format("{}{}", kOwnPrefix, fmt::join(words_of_name(option), "_"));
}

/// The variable that holds `value`. It is set now if there is none.
std::string variable_for(std::string_view option, const std::string& value) {
  for (const auto& [name, own] : environment()) {
    if (own == value && (names_a_secret(name) || name.starts_with(kOwnPrefix))) return name;
  }
  const std::string plain = own_name(option);
  std::string name = plain;
  for (int number = 2; std::getenv(name.c_str()) != nullptr; ++number) {
    name = fmt::format("{}_{}", plain, number);
  }
  ::setenv(name.c_str(), value.c_str(), 1);
  return name;
}

struct NamedValue {
  std::string name;
  std::size_t start = 0;
  std::size_t end = 0;
};

/// Of the value after the '=' or ':' at `at`.
std::string name_before(std::string_view word, std::size_t at) {
  const std::string_view before = word.substr(0, word.find_last_not_of("\"' ", at - 1) + 1);
  return std::string(before.substr(before.find_last_not_of(kNameCharacters) + 1));
}

/// Around the '=' or ':' at `at`, as in name=value and {"name": "value"}.
std::optional<NamedValue> value_after(std::string_view word, std::size_t at) {
  const std::string name = name_before(word, at);
  const std::size_t start = word.find_first_not_of(' ', at + 1);
  if (name.empty() || start == std::string_view::npos) return std::nullopt;
  if (word[start] == '"' || word[start] == '\'') {
    return NamedValue{name, start + 1, std::min(word.find(word[start], start + 1), word.size())};
  }
  return word[at] == '=' ? std::optional(NamedValue{name, start, word.size()}) : std::nullopt;
}

/// What a flag takes, which is no secret.
bool is_switch(std::string_view value) {
  const std::vector<std::string> words = words_of_name(value);
  return value.empty() || value.starts_with("--") || value.starts_with("${") ||
         (words.size() == 1 && (words[0] == "TRUE" || words[0] == "FALSE" || words[0] == "NONE"));
}

/// As in YAML, JSON, TOML and .env files: a name, a ':' or '=', and a word that may be in quotes.
void add_secrets_of(std::string_view config, std::map<std::string, std::string>& secrets) {
  for (std::size_t at = 0; (at = config.find_first_of("=:", at + 1)) != std::string::npos;) {
    const std::size_t start = std::min(config.find_first_not_of(" \t", at + 1), config.size());
    std::optional<NamedValue> value = value_after(config, at);
    if (const bool is_quoted = value && value->start > start; !is_quoted) {
      value = {name_before(config, at), start, config.find_first_of(" \t\r\n,}", start)};
    }
    const std::string_view text = config.substr(value->start, value->end - value->start);
    if (!names_a_secret(value->name) || is_switch(text)) continue;
    const std::string name = own_name(value->name);
    secrets[secrets.contains(name) ? fmt::format("{}_{}", name, secrets.size()) : name] = text;
  }
}

/// It errs towards hiding: `token = os.environ["HF_TOKEN"]` loses its string too.
std::string line_without_secrets(std::string_view line) {
  std::string kept;
  char quote = 0;
  bool is_named = false;
  while (!line.empty()) {
    const std::size_t word = std::min(line.find_first_not_of(kNameCharacters), line.size());
    const std::string_view next = line.substr(0, std::max<std::size_t>(word, 1));
    line.remove_prefix(next.size());
    const bool is_quote = quote == 0 ? next == "\"" || next == "'" : next[0] == quote;
    if (is_quote) quote = quote == 0 ? next[0] : '\0';
    if (!is_named || quote == 0 || is_quote) {
      kept += next;
    } else if (!kept.ends_with("***")) {
      kept += "***";
    }
    is_named |= word > 0 && names_a_secret(next);
  }
  const std::string password = password_in(kept);
  return password.empty() ? kept : replaced(kept, ':' + password + '@', ":***@");
}

}  // namespace

std::string without_written_secrets(std::string_view source) {
  std::vector<std::string> lines;
  for (const auto line : std::views::split(source, '\n')) {
    lines.push_back(line_without_secrets({line.begin(), line.end()}));
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::string without_quoted_secrets(std::string_view output) {
  std::vector<std::string> lines;
  bool is_source = false;
  for (const auto range : std::views::split(output, '\n')) {
    const std::string_view line(range.begin(), range.end());
    lines.push_back(is_source ? line_without_secrets(line) : std::string(line));
    // A statement of several lines is quoted whole, and indented further than the next frame.
    is_source = line.find("\", line ") != std::string_view::npos ||
                (is_source && line.find("    ") != std::string_view::npos);
  }
  return fmt::to_string(fmt::join(lines, "\n"));
}

std::map<std::string, std::string> secrets_in_configs(const std::vector<std::string>& words,
                                                      const std::string& directory) {
  std::map<std::string, std::string> secrets;
  for (const std::string& word : words) {
    const std::string path = std::filesystem::path(directory) / word.substr(word.find('=') + 1);
    const auto file = sim::look_through(path);
    const auto has_ending = [&](std::string_view ending) { return path.ends_with(ending); };
    if (file && file->kind == EntryKind::file && file->size_bytes <= kLargestConfigBytes &&
        std::ranges::any_of(kConfigEndings, has_ending) && ::access(path.c_str(), R_OK) == 0) {
      add_secrets_of(sim::read_rest(sim::open_to_read(path)), secrets);
    }
  }
  return secrets;
}

bool names_a_secret(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  if (words.empty()) return false;
  const std::string_view before = words.size() > 1 ? words[words.size() - 2] : std::string_view();
  const auto is_among = [](std::string_view word, std::span<const std::string_view> list) {
    return std::ranges::count(list, word) > 0;
  };
  if (words.back() == "TOKEN") return !is_among(before, kBeforePlainToken);
  if (words.back() == "KEY") return is_among(before, kBeforeSecretKey);
  // As in PGPASSWORD.
  return std::ranges::any_of(kSecretWords, [&](auto word) { return words.back().ends_with(word); });
}

JobSpec without_secrets(JobSpec job) {
  for (std::vector<std::string>* words : lists_of(job)) {
    for (std::size_t i = 0; i < words->size(); ++i) {
      std::string& word = (*words)[i];
      const auto take_out = [&](std::string& text, std::size_t start, std::size_t end,
                                std::string_view name) {
        const std::string value = text.substr(start, end - start);
        if (is_switch(value)) return;
        const std::string variable = variable_for(name, value);
        text.replace(start, end - start, placeholder_of(variable));
        job.secrets.insert(variable);
      };
      if (const std::string password = password_in(word); !password.empty()) {
        const std::size_t start = word.find(":" + password + "@") + 1;
        take_out(word, start, start + password.size(), "password");
      }
      for (std::size_t at = 0; (at = word.find_first_of("=:", at + 1)) != std::string::npos;) {
        if (const auto value = value_after(word, at); value && names_a_secret(value->name)) {
          take_out(word, value->start, value->end, value->name);
        }
      }
      // A name and then a word for its value: --hub_token X, or WANDB.API_KEY X.
      const bool is_name = word.find_first_not_of(kNameCharacters) == std::string::npos &&
                           (word.starts_with('-') || word.find('.') != std::string::npos);
      if (is_name && names_a_secret(word) && i + 1 < words->size()) {
        std::string& value = (*words)[++i];
        take_out(value, 0, value.size(), word);
      }
    }
  }
  // The shell may have put a variable's value into any word.
  for (const auto& [value, placeholder] : secrets_to_hide()) {
    if (!placeholder.starts_with('$')) continue;
    for (std::vector<std::string>* words : lists_of(job)) {
      for (std::string& word : *words) {
        if (word.find(value) == std::string::npos) continue;
        word = replaced(word, value, placeholder);
        job.secrets.insert(placeholder.substr(2, placeholder.size() - 3));
      }
    }
  }
  return job;
}

JobSpec with_secrets(JobSpec job) {
  for (const std::string& variable : job.secrets) {
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr) {
      throw UsageError(fmt::format(
          "the job's command has a secret, which its scenario does not keep. Set the variable {} "
          "to it.",
          shortened(variable)));
    }
    for (std::vector<std::string>* words : lists_of(job)) {
      for (std::string& word : *words) word = replaced(word, placeholder_of(variable), value);
    }
  }
  return job;
}

std::vector<std::pair<std::string, std::string>> secrets_to_hide(
    const std::map<std::string, std::string>& more) {
  std::vector<std::pair<std::string, std::string>> secrets;
  std::vector<std::pair<std::string, std::string>> variables = environment();
  variables.insert(variables.end(), more.begin(), more.end());
  for (const auto& [name, value] : variables) {
    if (names_a_secret(name) || name.starts_with(kOwnPrefix)) {
      secrets.emplace_back(value, placeholder_of(name));
    } else {
      secrets.emplace_back(password_in(value), "(password)");
    }
  }
  std::erase_if(secrets,
                [](const auto& each) { return each.first.size() < kShortestHiddenSecret; });
  std::ranges::stable_sort(secrets, std::greater(),
                           [](const auto& each) { return each.first.size(); });
  return secrets;
}

}  // namespace derail::props::job
