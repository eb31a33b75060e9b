#include "sim/job/events.h"

#include <optional>

namespace derail::sim::job {
namespace {

constexpr std::size_t kLargestMessageKept = 4 << 20;

std::optional<Duration> read_seconds(const Json& fields) {
  const Json& seconds = fields.at("seconds");
  if (seconds.is_null()) return std::nullopt;
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds.get<double>()));
}

std::optional<Request> read_request(const std::string& call, const Json& fields,
                                    std::string& payload) {
  if (call == "thread") return StartThread{};
  if (call == "update") return StartUpdate{};
  if (call == "wait") {
    return WaitForCollective{fields.at("number"), fields.at("asked_for"), std::nullopt,
                             read_seconds(fields), fields.at("collects")};
  }
  if (call == "poll") {
    return WaitForCollective{fields.at("number"), false, read_seconds(fields), std::nullopt, false};
  }
  if (call == "post") {
    return StartCollective{
        fields.at("number"),
        {fields.at("channel"), fields.at("ranks"), fields.at("operation"), fields.at("signature"),
         std::make_shared<const std::string>(std::move(payload)), fields.at("sends"),
         fields.at("receives")}};
  }
  if (call == "store") {
    return UseStore{fields.at("store"), fields.at("operation"), fields.at("key"),
                    std::move(payload), fields.at("amount"),    read_seconds(fields)};
  }
  if (call != "sleep") return std::nullopt;
  return Sleep{read_seconds(fields).value_or(Duration())};
}

std::optional<Setup> read_setup(const Json& fields) {
  if (fields.is_null()) return std::nullopt;
  const Json batching = fields.at("batching").is_null() ? Json{0, 0} : fields.at("batching");
  return Setup{fields.at("framework"), fields.at("version"),   fields.at("strategies"),
               fields.at("precision"), fields.at("stand_ins"), fields.at("shapes"),
               batching.at(0),         batching.at(1),         fields.at("restored"),
               fields.at("torch")};
}

std::optional<StepLoader> read_step_loader(const Json& fields) {
  if (fields.is_null()) return std::nullopt;
  return StepLoader{read_loader_facts(fields), fields.at("pass"), fields.at("indexes")};
}

StepMade read_step(const Json& fields) {
  return {{.size = fields.at("size"),
           .before = fields.at("before"),
           .after = fields.at("after"),
           .rates = fields.at("rates"),
           .optimizer = fields.at("optimizer"),
           .batches = fields.at("batches"),
           .samples = fields.at("samples"),
           .sample_indexes = fields.at("sample_indexes"),
           .inputs = fields.at("inputs"),
           .generators = fields.at("generators"),
           .outputs = fields.at("outputs"),
           .buffers = fields.at("buffers"),
           .is_finite = fields.at("finite"),
           .micro_batches = fields.at("micro_batches"),
           .first_generators = fields.at("first_generators"),
           .loader = read_step_loader(fields.at("loader"))},
          fields.at("continues"),
          fields.at("weights_before"),
          fields.at("weights_after"),
          read_setup(fields.at("setup"))};
}

std::variant<Gate, Note> read_event(std::string bytes) {
  const std::size_t head = bytes.find('\n');
  Json fields = parse_json(std::string_view(bytes).substr(0, head), "a rank's request");
  std::string payload = std::move(bytes.erase(0, head + 1));
  const std::string call = fields.at("call");
  std::string stack = fields.value("stack", "");
  if (std::optional<Request> request = read_request(call, fields, payload)) {
    return Gate{.request = std::move(*request), .stack = std::move(stack)};
  }
  if (call == "step") return Note{read_step(fields), std::move(stack)};
  if (call == "fails") return Note{Failure{fields.at("text")}, std::move(stack)};
  if (call == "refused") return Note{Refusal{fields.at("text")}, std::move(stack)};
  if (call == "edited") return Note{TensorEdited{fields.at("number"), fields.at("input")}};
  if (call == "loader") return Note{LoaderNote{std::move(fields)}, std::move(stack)};
  if (call == "folder") {
    using enum MakingFolder::Stage;
    const std::string stage = fields.at("stage");
    return Note{MakingFolder{stage == "begun" ? begun : stage == "done" ? done : failed}};
  }
  return Note{GradientNote{call, std::move(fields), std::move(payload)}, std::move(stack)};
}

}  // namespace

std::optional<Duration> Gate::timeout() const {
  if (const auto* sleep = as<Sleep>()) return sleep->length;
  if (const auto* wait = as<WaitForCollective>()) return wait->polls_for;
  const auto* use = as<UseStore>();
  return use != nullptr ? use->timeout : std::nullopt;
}

std::variant<Gate, Note> read_message(std::string bytes) {
  std::string message = bytes.size() <= kLargestMessageKept ? bytes : "";
  std::variant<Gate, Note> event = read_event(std::move(bytes));
  std::visit([&](auto& each) { each.message = std::move(message); }, event);
  return event;
}

}  // namespace derail::sim::job
