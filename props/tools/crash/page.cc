#include "props/tools/crash/page.h"

#include "model/text/words.h"
#include "props/findings/listing.h"
#include "props/harness/terminal.h"
#include "props/tools/run/secrets.h"
#include "props/tools/run/source_file.h"

namespace derail::props::crash {

void describe_for_page(const Options& options, const Findings& findings, Report& report) {
  // First, since this also makes the command's secrets known.
  const job::JobSpec commands =
      job::without_secrets({.command = options.program, .other_arguments = {options.check.text}});
  const auto secrets = job::secrets_to_hide();
  const auto hidden = [&](std::string text) {
    for (const auto& [secret, name] : secrets) text = replaced(std::move(text), secret, name);
    return text;
  };
  report.facts = {options.recording.empty()
                      ? Fact{"Command", shell_line(commands.command)}
                      : Fact{"Recording", options.recording + " of " + findings.program},
                  {"Directory", findings.directory},
                  {"Check", options.check.text.empty() ? "built in" : commands.other_arguments[0]}};
  if (std::optional<Chart> chart = findings.chart) {
    for (ChartRow& row : chart->rows) {
      row.label = hidden(row.label);
      row.note = hidden(row.note);
    }
    report.charts.push_back(to_json(std::move(*chart)));
  }
  for (std::size_t index = 0; index < findings.list.size(); ++index) {
    const Defect& defect = findings.list[index];
    Json& figures = report.findings[index].shown.figures;
    // A recording has no stacks, so only a traceback of the check points into the user's code.
    figures["sources"] = source_listings({&defect.verdict.output, 1}, [&](const std::string& file) {
      return hidden(job::users_source(file, {}));
    });
    figures["outputs"] = {
        output_listing("What the check printed",
                       job::without_quoted_secrets(hidden(defect.verdict.output))),
        output_listing("What the program had printed",
                       job::without_quoted_secrets(hidden(defect.printed)))};
  }
}

}  // namespace derail::props::crash
