#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <unordered_set>

#include "model/env/error.h"
#include "model/text/json.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// Overwrites each comma that only a closing bracket follows, so that positions stay as written.
void blank_trailing_commas(std::string& text) {
  std::size_t comma = std::string::npos;
  char previous = '[';
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') continue;
    if (c == '/' && (text[at + 1] == '/' || text[at + 1] == '*')) {
      const std::string_view end = text[at + 1] == '/' ? "\n" : "*/";
      at = text.find(end, at + 2);
      if (at == std::string::npos) return;
      at += end.size() - 1;
      continue;
    }
    if (c == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
    }
    if ((c == '}' || c == ']') && comma != std::string::npos) text[comma] = ' ';
    comma = c == ',' && previous != '[' && previous != '{' ? at : std::string::npos;
    previous = c;
  }
}

/// Lets the builder see how far the parser has read, which its callbacks do not say.
struct TrackedPosition {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  TrackedPosition& operator++() {
    *furthest = at++;
    return *this;
  }
  bool operator==(const TrackedPosition& other) const { return at == other.at; }

  const char* at;
  const char** furthest;
};

class DocumentBuilder {
 public:
  DocumentBuilder(std::string_view text, std::string_view source)
      : text_(text), source_(source), furthest_(text.data()) {}

  Json build() {
    Json::sax_parse(TrackedPosition{text_.data(), &furthest_},
                    TrackedPosition{text_.data() + text_.size(), &furthest_}, this,
                    Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
    return std::move(root_);
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(true); }
  bool start_array(std::size_t /*size*/) { return open(false); }
  bool key(std::string& name) {
    Container& object = open_.back();
    if (!object.seen.insert(name).second) {
      fail(fmt::format("the key \"{}\" appears twice; keep one", shortened(name)));
    }
    object.keys.push_back(std::move(name));
    return true;
  }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const Json::exception& error) {
    // The library's text starts with its own error number and position.
    std::string_view cause = error.what();
    for (const std::string_view marker : {"] ", " - "}) {
      if (const auto at = cause.find(marker); at != std::string_view::npos) {
        cause.remove_prefix(at + marker.size());
      }
    }
    fail(fmt::format("not valid JSON: {}", shortened(cause, 160)));
  }

 private:
  struct Container {
    bool is_object = false;
    std::vector<std::string> keys;
    std::unordered_set<std::string> seen;
    Json::array_t values;
  };

  [[noreturn]] void fail(std::string_view cause) const {
    const std::string_view before = text_.substr(0, furthest_ - text_.data());
    throw UsageError(fmt::format("{}:{}:{}: {}", source_, std::ranges::count(before, '\n') + 1,
                                 before.size() - before.rfind('\n'), cause));
  }

  bool add(Json value) {
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool open(bool is_object) {
    if (open_.size() == kMaxJsonDepth) {
      fail(fmt::format("nested deeper than the limit of {}", kMaxJsonDepth));
    }
    open_.push_back({.is_object = is_object});
    return true;
  }

  bool close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    if (!done.is_object) return add(std::move(done.values));
    // Appended directly: inserting by key would search the object each time.
    Json::object_t object;
    object.reserve(done.keys.size());
    for (std::size_t i = 0; i < done.keys.size(); ++i) {
      object.emplace_back(std::move(done.keys[i]), std::move(done.values[i]));
    }
    return add(std::move(object));
  }

  std::string_view text_;
  std::string_view source_;
  const char* furthest_;
  std::vector<Container> open_;
  Json root_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw UsageError(fmt::format("{}: the file is UTF-16; save it as UTF-8", source));
  }
  std::string clean(without_byte_order_mark(text));
  // The parser would take a NUL for the end, and pass over the rest.
  std::ranges::replace(clean, '\0', '\1');
  blank_trailing_commas(clean);
  return DocumentBuilder(clean, source).build();
}

Json read_json_file(const std::string& path) {
  const auto fail = [&] {
    throw UsageError(fmt::format("{}: {}", path, std::generic_category().message(errno)));
  };
  // A stream, so that a pipe or a process substitution works too.
  const std::unique_ptr<std::FILE, void (*)(std::FILE*)> file(
      std::fopen(path.c_str(), "rbe"), [](std::FILE* open) { std::fclose(open); });
  if (!file) fail();
  std::string text;
  char block[1 << 14];
  while (const std::size_t count = std::fread(block, 1, sizeof block, file.get())) {
    text.append(block, count);
    if (text.size() > kMaxUserFileBytes) {
      throw UsageError(
          fmt::format("{}: larger than the limit of {} MiB", path, kMaxUserFileBytes >> 20));
    }
  }
  if (std::ferror(file.get()) != 0) fail();
  return parse_json(text, path);
}

}  // namespace derail
