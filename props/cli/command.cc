#include "props/cli/command.h"

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "model/env/error.h"
#include "model/text/words.h"
#include "props/cli/tensors.h"
#include "props/harness/terminal.h"
#include "props/zoo/catalog.h"

namespace derail::cli {
namespace {

// CLI11 gives a meaning of its own to arguments like "[a,b]", "{}" and "%%". They pass through it
// behind this mark.
constexpr char kLiteralMark = '\1';

std::string marked(std::string_view word) {
  return (word.find_first_of("[{%\1") == 0 ? std::string(1, kLiteralMark) : "").append(word);
}

std::string unmarked(const std::string& word) {
  return word.starts_with(kLiteralMark) ? word.substr(1) : word;
}

CLI::Option* add_text(CLI::App& app, const std::string& name, std::string& value,
                      const std::string& help) {
  const auto store = [&value](const std::string& word) { value = unmarked(word); };
  return app.add_option_function<std::string>(name, store, help);
}

std::int64_t parse_integer(const std::string& name, const std::string& text, std::int64_t least,
                           std::int64_t most) {
  std::int64_t value = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec != std::errc() || parsed.ptr != end || value < least || value > most) {
    throw UsageError(fmt::format("{}: expected a whole number from {} to {}, found \"{}\"", name,
                                 least, most, shortened(text)));
  }
  return value;
}

/// The command that the words so far have named, and its full name.
std::pair<const CLI::App*, std::string> deepest(const CLI::App& root) {
  const CLI::App* app = &root;
  std::string name = "derail";
  while (!app->get_subcommands().empty()) {
    app = app->get_subcommands().front();
    name += " " + app->get_name();
  }
  return {app, name};
}

std::string explain(const CLI::App& root, const CLI::ParseError& error) {
  const auto [app, name] = deepest(root);
  std::string cause = error.what();
  if (const std::vector<std::string> extra = app->remaining(); !extra.empty()) {
    const std::string& word = extra.front();
    std::vector<std::string> known;
    if (word.starts_with('-')) {
      for (const CLI::Option* option : app->get_options()) known.push_back(option->get_name());
    } else {
      for (const CLI::App* command : app->get_subcommands({})) known.push_back(command->get_name());
    }
    const char* kind = word.starts_with('-') ? "option" : known.empty() ? "argument" : "command";
    cause = unknown_word(kind, word, {known.begin(), known.end()});
  }
  return fmt::format("{}\nSee `{} --help`.", cause, name);
}

int print(const Result& result, bool as_json) {
  props::show_progress("");
  std::string text = result.text;
  if (as_json) text = result.json.is_null() ? "" : dump_json(result.json) + "\n";
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    std::perror("derail: cannot write to stdout");
    return static_cast<int>(Status::could_not_run);
  }
  return result.stopped_by_signal != 0 ? 128 + result.stopped_by_signal
                                       : static_cast<int>(result.status);
}

int print_error(const std::string& message, bool as_json) {
  props::show_progress("");
  fmt::print(stderr, "derail: {}\n", message);
  return print({Status::could_not_run, "", {{"error", message}}}, as_json);
}

}  // namespace

Command Command::add_command(const std::string& name, const std::string& summary,
                             const std::vector<std::string>& examples) {
  app_->require_subcommand(1);
  CLI::App* command = app_->add_subcommand(name, summary);
  command->require_subcommand(0, 0);
  command->footer(examples.empty() ? ""
                                   : fmt::format("Examples:\n  {}", fmt::join(examples, "\n  ")));
  return {*command, *chosen_};
}

void Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

void Command::text(const std::string& name, std::string& value, const std::string& help) {
  add_text(*app_, name, value, help)->default_str(value);
}

void Command::text(const std::string& name, std::optional<std::string>& value,
                   const std::string& help) {
  const auto store = [&value](const std::string& word) { value = unmarked(word); };
  app_->add_option_function<std::string>(name, store, help);
}

void Command::required_text(const std::string& name, std::string& value, const std::string& help) {
  add_text(*app_, name, value, help)->required();
}

void Command::texts(const std::string& name, std::vector<std::string>& values,
                    const std::string& help) {
  const auto store = [&values](const CLI::results_t& words) {
    std::ranges::transform(words, std::back_inserter(values), unmarked);
    return true;
  };
  app_->add_option(name, store, help)->expected(1, -1)->allow_extra_args();
}

void Command::required_texts(const std::string& name, std::vector<std::string>& values,
                             const std::string& help) {
  texts(name, values, help);
  app_->get_option(name)->required();
}

void Command::choice(const std::string& name, std::string& value,
                     const std::vector<std::string>& choices, const std::string& help) {
  const auto store = [&value, name, choices](const std::string& text) {
    if (std::ranges::find(choices, text) == choices.end()) {
      throw UsageError(fmt::format("{}: {}", name,
                                   unknown_word("value", text, {choices.begin(), choices.end()})));
    }
    value = text;
  };
  app_->add_option_function<std::string>(name, store, help)
      ->type_name(fmt::format("{}", fmt::join(choices, "|")))
      ->default_str(value)
      ->required(!name.starts_with('-') && value.empty());
}

void Command::integer(const std::string& name, std::int64_t& value, std::int64_t least,
                      std::int64_t most, const std::string& help) {
  const auto store = [=, &value](const std::string& text) {
    value = parse_integer(name, text, least, most);
  };
  app_->add_option_function<std::string>(name, store, help)
      ->type_name("N")
      ->default_str(std::to_string(value));
}

void Command::integer(const std::string& name, std::optional<std::int64_t>& value,
                      std::int64_t least, std::int64_t most, const std::string& help) {
  const auto store = [=, &value](const std::string& text) {
    value = parse_integer(name, text, least, most);
  };
  app_->add_option_function<std::string>(name, store, help)->type_name("N");
}

void Command::duration(const std::string& name, std::optional<std::chrono::milliseconds>& value,
                       const std::string& help) {
  const auto store = [=, &value](const std::string& text) { value = parse_duration(text, name); };
  app_->add_option_function<std::string>(name, store, help)->type_name("TIME");
}

void Command::on_run(Action action) {
  app_->add_flag("--json", "Print one JSON document instead of text");
  app_->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
}

int Command::run_program(int argc, char** argv, const std::function<void(Command&)>& declare) {
  CLI::App app(
      "Finds bugs in PyTorch training that a normal run does not show. Start with `derail run`.",
      "derail");
  app.set_version_flag("--version", "derail " DERAIL_VERSION);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(
      "Exit status: 0 if it passed, 1 if it found a problem, 2 if it could not give a "
      "verdict.\nEach command has its own --help, with examples.");
  Action chosen;
  Command root(app, chosen);
  declare(root);

  // Read here, so that a command line which does not parse still gets its JSON.
  const std::vector<std::string_view> words(argv + 1, argv + argc);
  const auto own_end = std::ranges::find(words, "--");
  const bool as_json = std::find(words.begin(), own_end, "--json") != own_end;
  try {
    std::vector<std::string> last_first;
    std::transform(words.rbegin(), words.rend(), std::back_inserter(last_first), marked);
    app.parse(std::move(last_first));
    return print(chosen(), as_json);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    if (words.empty()) fmt::print(stderr, "{}\n", app.help());
    return print_error(explain(app, error), as_json);
  } catch (const props::NeedsTensors& error) {
    return print_error(fmt::format("{} {}", error.what(), hand_over(words)), as_json);
  } catch (const std::exception& error) {
    return print_error(error.what(), as_json);
  }
}

}  // namespace derail::cli
