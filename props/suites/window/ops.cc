#include "props/suites/window/ops.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "model/env/error.h"
#include "model/text/words.h"

namespace derail::props {
namespace {

struct Word {
  std::string_view text;
  Op op;
};

using enum OpKind;

constexpr Word kWords[] = {
    {"backward", {.kind = backward}},
    {"step", {.kind = step}},
    {"zero_grad", {.kind = zero_grad}},
    {"backward:inf", {.kind = backward, .inf = true}},
    {"zero_grad:force", {.kind = zero_grad, .force = true}},
    {"zero_grad:keep", {.kind = zero_grad, .keep = true}},
    {"zero_grad:force:keep", {.kind = zero_grad, .force = true, .keep = true}},
    {"optimizer.step", {.kind = step, .optimizer = true}},
    {"optimizer.zero_grad", {.kind = zero_grad, .optimizer = true}},
    {"optimizer.zero_grad:force", {.kind = zero_grad, .force = true, .optimizer = true}},
    {"optimizer.zero_grad:keep", {.kind = zero_grad, .keep = true, .optimizer = true}},
    {"optimizer.zero_grad:force:keep",
     {.kind = zero_grad, .force = true, .keep = true, .optimizer = true}},
    {"boundary:on", {.kind = boundary_on}},
    {"boundary:off", {.kind = boundary_off}},
    {"no_sync:begin", {.kind = no_sync_begin}},
    {"no_sync:end", {.kind = no_sync_end}},
    {"restart", {.kind = restart}},
};

Op parse_word(std::string_view text, std::size_t index) {
  const Word* word = std::ranges::find(kWords, text, &Word::text);
  if (word != std::end(kWords)) return word->op;
  std::vector<std::string_view> known;
  for (const Word& candidate : kWords) known.push_back(candidate.text);
  throw UsageError(fmt::format("op {}: {}", index, unknown_word("op", text, known)));
}

std::optional<std::size_t> first_unmatched_end(std::span<const Op> ops) {
  bool inside = false;
  for (std::size_t index = 0; index < ops.size(); ++index) {
    if (ops[index].kind == no_sync_begin) inside = true;
    if (ops[index].kind != no_sync_end) continue;
    if (!inside) return index;
    inside = false;
  }
  return std::nullopt;
}

/// How many times in a row `ops` begins with its first `period` ops.
std::size_t repeats_of(std::span<const Op> ops, std::size_t period) {
  return static_cast<std::size_t>(std::ranges::mismatch(ops.subspan(period), ops).in1 -
                                  ops.begin()) /
         period;
}

}  // namespace

const Ops& all_ops() {
  static const Ops ops = [] {
    Ops result;
    for (const Word& word : kWords) result.push_back(word.op);
    return result;
  }();
  return ops;
}

std::string_view word_of(Op op) {
  const Word* word = std::ranges::find(kWords, op, &Word::op);
  if (word == std::end(kWords)) throw std::logic_error("an op has a flag of another kind of op");
  return word->text;
}

std::string format_ops(std::span<const Op> ops) {
  std::vector<std::string_view> words;
  for (const Op op : ops) words.push_back(word_of(op));
  return fmt::to_string(fmt::join(words, " "));
}

std::string summarize_ops(std::span<const Op> ops) {
  constexpr std::size_t kLongestPeriod = 16;
  constexpr std::size_t kShortestFold = 4;
  std::vector<std::string> pieces;
  while (!ops.empty()) {
    std::size_t period = 1;
    std::size_t times = 1;
    for (std::size_t tried = 1; tried <= std::min(kLongestPeriod, ops.size() / 2); ++tried) {
      const std::size_t found = repeats_of(ops, tried);
      if (found > 1 && found * tried >= std::max(kShortestFold, (period * times) + 1)) {
        period = tried;
        times = found;
      }
    }
    const std::string body = format_ops(ops.first(period));
    pieces.push_back(times == 1 ? body : fmt::format("{} x ({})", times, body));
    ops = ops.subspan(period * times);
  }
  return fmt::to_string(fmt::join(pieces, " "));
}

Ops parse_ops(std::string_view text, std::size_t repeat) {
  constexpr std::string_view kSpace = " \t\r\n";
  text = without_byte_order_mark(text);
  Ops once;
  for (std::size_t start = text.find_first_not_of(kSpace); start != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(kSpace, start);
    once.push_back(parse_word(text.substr(start, end - start), once.size()));
    if (repeat > kMaxOps / once.size()) {
      throw UsageError(fmt::format("there are more than {} ops. Use fewer.", kMaxOps));
    }
    start = text.find_first_not_of(kSpace, end);
  }
  if (once.empty()) throw UsageError(R"(there are no ops. Write some, as "backward step".)");

  Ops ops;
  for (std::size_t round = 0; round < repeat; ++round) {
    ops.insert(ops.end(), once.begin(), once.end());
  }
  if (const auto index = first_unmatched_end(ops)) {
    throw UsageError(fmt::format("op {}: no_sync:end has no no_sync:begin before it.", *index));
  }
  return ops;
}

bool well_formed(std::span<const Op> ops) {
  return !ops.empty() && ops.size() <= kMaxOps && !first_unmatched_end(ops);
}

std::size_t count_ops(std::span<const Op> ops, OpKind kind) {
  return static_cast<std::size_t>(std::ranges::count(ops, kind, &Op::kind));
}

}  // namespace derail::props
