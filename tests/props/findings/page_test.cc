#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "props/findings/chart.h"
#include "props/findings/listing.h"
#include "props/findings/report.h"

namespace derail::props {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

TEST(Page, NoTextOfTheUsersBecomesMarkup) {
  const std::string text = "</script><img src=x>\xff";
  const Json chart = to_json(Chart{.title = text, .rows = {{text, {{Mark::bad, "<img", text}}}}});
  Report report{.facts = {{"Command", text}}, .charts = {chart}, .tested = {text}};
  report.gaps = {{"toy", "gap", text}};
  report.findings.emplace_back().shown.figures["outputs"].push_back(output_listing(text, text));
  const std::string page = html_report("toy", cases_of(report), overview_of(report));
  EXPECT_THAT(page, Not(HasSubstr("<img")));

  const std::size_t start = page.find('{', page.find(R"(<script id="data")"));
  const Json data = parse_json(page.substr(start, page.find("</script>", start) - start), "page");
  for (const char* path : {"/facts/0/value", "/tested/0", "/not_tested/0", "/charts/0/rows/0/label",
                           "/cases/0/outputs/0/lines/0/text"}) {
    EXPECT_THAT(data.value(Json::json_pointer(path), ""), HasSubstr("</script><img src=x>"))
        << path;
  }
}

TEST(Chart, AHugeOneKeepsItsFirstFailureAndSaysWhatItLeavesOut) {
  Chart chart{.legend = {{Mark::bad, "fails"}, {Mark::unknown, "not tried"}}};
  for (int row = 0; row < 1000; ++row) {
    chart.rows.push_back({std::to_string(row), {{row == 700 ? Mark::bad : Mark::good}}});
  }
  chart.rows[700].cells.resize(5000);
  const Json json = to_json(chart);
  ASSERT_EQ(json["rows"].size(), Chart::kMostRows);
  EXPECT_EQ(json["rows"][100]["label"], "700");
  EXPECT_EQ(json["rows"][100]["cells"].size(), Chart::kMostColumns);
  EXPECT_EQ(json["left_out"], Json::array({"Only rows 601 to 800 of 1000 are drawn.",
                                           "Only the first 120 of 5000 columns are drawn."}));
  EXPECT_EQ(json["legend"].size(), 1);
}

/// Each file's name, and then its lines, with a star for a marked one.
std::vector<std::string> listed_for(const std::vector<std::string>& story) {
  const auto read = [](const std::string& file) {
    std::string text;
    for (int line = 1; line <= 30; ++line) text += fmt::format("{}\r\n", line);
    return file == "train.py" || file == "my code/a.py" ? text : "";
  };
  std::vector<std::string> listed;
  for (const Json& listing : source_listings(story, read)) {
    std::string& text = listed.emplace_back(listing["title"]);
    for (const Json& line : listing["lines"]) {
      EXPECT_EQ(line["text"], line["number"].dump());
      text += ' ' + line["number"].dump() + (line["marked"] == true ? "*" : "");
    }
  }
  return listed;
}

TEST(Listing, HasTheLinesAroundEachPlaceInTheUsersFiles) {
  EXPECT_THAT(
      listed_for({"saves   train.py:2 save", "train.py:4\n  torch/io.py:9 in load",
                  "train.py:30 train.py:31 train.py:0 train.py:99999999999999999999999",
                  R"(  File "my code/a.py", line 10, in f)"}),
      ElementsAre("my code/a.py 7 8 9 10* 11 12 13", "train.py 1 2* 3 4* 5 6 7 27 28 29 30*"));
}

TEST(Listing, HasTheEndOfLongOutputAsATerminalLeavesIt) {
  const Json listing = output_listing("Output", std::string(1000, '\n') + "10%\r100%\nError\n");
  EXPECT_EQ(listing["title"], "Output (the last 40 lines)");
  ASSERT_EQ(listing["lines"].size(), 40);
  EXPECT_EQ(listing["lines"][38]["text"], "100%");
  EXPECT_EQ(listing["lines"][39]["text"], "Error");
}

}  // namespace
}  // namespace derail::props
