#include "model/zero/config/section.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iterator>

#include "model/env/error.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::size_t kMaxKeys = 1000;

/// The number or boolean in a string, or else `value` itself.
Json unquoted(const Json& value) {
  constexpr std::size_t kLongestScalar = 32;
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  if (text.size() > kLongestScalar) return value;
  try {
    const Json inner = parse_json(lower_case(text), "a string");
    return inner.is_number() || inner.is_boolean() ? inner : value;
  } catch (const UsageError&) {
    return value;
  }
}

bool anything_enabled(const Json& value) {
  if (!value.is_object()) return false;
  for (const auto& [key, member] : value.items()) {
    if ((key == "enabled" && unquoted(member) == true) || anything_enabled(member)) return true;
  }
  return false;
}

bool is_comment(std::string_view key) {
  return key.starts_with('_') || key.starts_with("//") || key.starts_with('#') ||
         key == "comment" || key == "$schema";
}

}  // namespace

void refuse_feature(const JsonView& place, std::string_view feature) {
  place.fail(
      fmt::format("derail does not support {}, and leaving it out would change the result. "
                  "Remove the key, or turn it off.",
                  feature));
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return text;
}

ConfigSection::ConfigSection(JsonView view, ConfigRemarks& remarks)
    : view_(std::move(view)), remarks_(&remarks) {
  if (view_.json().is_object() && view_.json().size() > kMaxKeys) {
    view_.fail(fmt::format("has more than {} keys.", kMaxKeys));
  }
}

std::optional<JsonView> ConfigSection::take(std::string_view key) {
  known_.push_back(key);
  return view_.find(key);
}

std::optional<ConfigSection> ConfigSection::section(std::string_view key) {
  std::optional<JsonView> member = take(key);
  if (!member) return std::nullopt;
  return ConfigSection(std::move(*member), *remarks_);
}

bool ConfigSection::is_auto(std::string_view key) const {
  const std::optional<JsonView> member = view_.find(key);
  return member && member->json() == "auto";
}

void ConfigSection::remark_auto(std::string_view key, std::string_view value) {
  remarks_->autos.push_back(fmt::format("{} = {}", view_[key].path(), value));
}

template <typename Value, typename Convert>
bool ConfigSection::read_scalar(std::string_view key, Value& value, const Convert& convert) {
  const std::optional<JsonView> member = take(key);
  if (!member) return false;
  if (is_auto(key)) {
    remark_auto(key, fmt::to_string(value));
    return false;
  }
  if (member->json().is_string()) {
    try {
      value = convert(JsonView(unquoted(member->json()), ""));
      return true;
    } catch (const UsageError&) {
      // The string itself fails below, with its place in the message.
    }
  }
  value = convert(*member);
  return true;
}

bool ConfigSection::read(std::string_view key, bool& value) {
  return read_scalar(key, value, [](const JsonView& view) { return view.boolean(); });
}

bool ConfigSection::read(std::string_view key, double& value) {
  return read_scalar(key, value, [](const JsonView& view) { return view.number(); });
}

bool ConfigSection::read(std::string_view key, std::int64_t& value, std::int64_t least,
                         std::int64_t most) {
  return read_scalar(key, value, [&](const JsonView& view) { return view.integer(least, most); });
}

bool ConfigSection::read(std::string_view key, std::optional<Dtype>& value) {
  const std::optional<JsonView> member = take(key);
  if (!member) return false;
  if (is_auto(key)) {
    remark_auto(key, "its default");
    return false;
  }
  std::string name = lower_case(member->string());
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name == "fp32" || name == "float32" || name == "float") {
    value = Dtype::kFp32;
  } else if (name == "bf16" || name == "bfloat16") {
    value = Dtype::kBf16;
  } else if (name == "fp16" || name == "float16" || name == "half") {
    value = Dtype::kFp16;
  } else {
    member->fail(unknown_word("dtype", member->string(), {"fp32", "bf16", "fp16"}));
  }
  return true;
}

void ConfigSection::ignore(std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (const auto member = take(key)) remarks_->without_effect.push_back(member->path());
  }
}

void ConfigSection::refuse_unless(std::string_view key, const Json& neutral,
                                  std::string_view feature) {
  const std::optional<JsonView> member = view_.find(key);
  if (member && !is_auto(key) && unquoted(member->json()) != neutral) {
    refuse_feature(*member, feature);
  }
  ignore({key});
}

void ConfigSection::refuse_if_enabled(std::string_view key, std::string_view feature) {
  const std::optional<JsonView> member = view_.find(key);
  if (member && anything_enabled(member->json())) refuse_feature(*member, feature);
  ignore({key});
}

void ConfigSection::finish() {
  // Any short word is near "amp" or "aio".
  std::vector<std::string_view> long_keys;
  std::ranges::copy_if(known_, std::back_inserter(long_keys),
                       [](std::string_view key) { return key.size() > 3; });
  for (const auto& [key, member] : view_.members()) {
    if (is_comment(key) || std::ranges::count(known_, key) > 0) continue;
    if (nearest_word(key, long_keys)) view_.fail(unknown_word("key", key, long_keys));
    remarks_->unknown.push_back(shortened(member.path()));
  }
}

void ConfigSection::finish_strictly() {
  const auto members = view_.members();
  std::vector<std::string_view> allowed = known_;
  for (const auto& [key, member] : members) {
    if (is_comment(key)) allowed.push_back(key);
  }
  view_.allow_only(allowed);
}

}  // namespace derail
