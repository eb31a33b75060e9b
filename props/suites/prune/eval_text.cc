#include "props/suites/prune/eval_text.h"

#include <fmt/format.h>

namespace derail::props::prune {

bool has_eval_file(EvalStyle style) {
  return style != EvalStyle::trainer_log && style < EvalStyle::missing;
}

std::string eval_record(EvalStyle style, const Save& save) {
  const std::int64_t loss = save.loss.value();
  const auto record = [&](const char* pattern, Step step) {
    return fmt::format(fmt::runtime(pattern), step, loss);
  };
  const char* const plain = R"({{"global_step": {}, "loss": {}}})";
  switch (style) {
    case EvalStyle::quoted:
      return record(R"({{"loss": "{1}", "global_step": {0}.0}})", save.step);
    case EvalStyle::repeated:
      return record("{{\"global_step\": {}, \"loss\": NaN}}\n", save.step) +
             record(plain, save.step);
    case EvalStyle::nested:
      return record(R"({{"global_step": {}, "metrics": {{"loss": {}}}}})", save.step);
    case EvalStyle::some_tensors:
      return record(
          loss % 2 == 0 ? R"json({{"global_step": {}, "loss": "tensor({})"}})json" : plain,
          save.step);
    case EvalStyle::other_steps:
      return record(plain, save.step + 100'000);
    case EvalStyle::pretty:
      return record("{{\n  \"global_step\": {},\n  \"loss\": {}\n}}", save.step);
    case EvalStyle::utf16: {
      std::string wide;
      for (const char letter : record(plain, save.step)) wide += {letter, '\0'};
      return wide;
    }
    default:
      return record(plain, save.step);
  }
}

std::string_view eval_separator(EvalStyle style) {
  if (style == EvalStyle::utf16) return {"\n\0", 2};
  if (style == EvalStyle::no_newlines) return "";
  if (style == EvalStyle::array) return ",\n";
  return style == EvalStyle::windows ? "\r\n" : "\n";
}

std::string first_eval_text(const Workload& workload) {
  const EvalStyle style = workload.eval_style;
  const std::string torn = R"({"global_step": 1, "lo)";
  std::string text;
  if (style == EvalStyle::windows) text = "\xEF\xBB\xBF";
  if (style == EvalStyle::utf16) text = "\xFF\xFE";
  if (style == EvalStyle::array) text = "[";
  for (const Save& save : workload.saves) {
    if (!save.loss || save.by_writer) continue;
    if (style == EvalStyle::torn_middle) text += torn + '\n';
    text += eval_record(style, save).append(eval_separator(style));
  }
  if (style == EvalStyle::array) text += "{}]";
  return style == EvalStyle::torn_last ? text + torn : text;
}

}  // namespace derail::props::prune
