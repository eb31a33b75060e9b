#include "props/suites/checkpoint/evaluator.h"

#include <fmt/format.h>

#include <cmath>

#include "model/env/files.h"

namespace derail::props::checkpoint {
namespace {

std::string as_python_writes(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return fmt::format("{}", value);
}

std::string line_of(const Op& op) {
  std::string line = fmt::format(R"({{"global_step": {})", *op.step);
  for (const auto& [name, value] : op.metrics) {
    line += fmt::format(R"(, "{}": {})", name, as_python_writes(value));
  }
  switch (op.style) {
    case LineStyle::no_newline:
      return line + "}";
    case LineStyle::crlf:
      return line + "}\r\n";
    case LineStyle::after_blank:
      return "\n" + line + "}\n";
    default:
      return line + "}\n";
  }
}

void append(Storage& storage, const std::string& path, std::string_view bytes) {
  FileSystem* const files = storage.file_system();
  if (files == nullptr) {
    const std::string before =
        storage.stat(path) ? read_file(storage, path, kMaxEvalFileBytes) : "";
    return write_file(storage, path, before + std::string(bytes));
  }
  const std::unique_ptr<Writer> writer = files->append(path);
  write_all(*writer, bytes);
  writer->close();
}

}  // namespace

void act_as_evaluator(sim::World& world, const Env& env, const std::string& eval_path,
                      const Op& op) {
  using std::chrono::milliseconds;
  if (op.verb == Verb::wait) return env.tasks.sleep(milliseconds(1000));
  world.scheduler().set_activity(fmt::format("eval {}", *op.step));
  const std::unique_ptr<Storage> storage = env.open_storage();
  const std::string line = line_of(op);
  std::string_view rest = line;
  try {
    if (op.style == LineStyle::slow || op.style == LineStyle::torn) {
      const std::string_view half = rest.substr(0, rest.size() / 2);
      append(*storage, eval_path, half);
      world.note(fmt::format("writes half a line: {}", half));
      if (op.style == LineStyle::torn) return;
      rest.remove_prefix(half.size());
      env.tasks.sleep(milliseconds(500));
    }
    append(*storage, eval_path, rest);
    world.note(to_string({op.verb, op.step, Actor::trainer, op.metrics, op.style}));
  } catch (const Error& error) {
    world.note(fmt::format("fails: {}", error.what()));
  }
  world.scheduler().set_activity({});
}

}  // namespace derail::props::checkpoint
