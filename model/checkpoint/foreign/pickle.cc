#include "model/checkpoint/foreign/pickle.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "model/checkpoint/foreign/zip.h"

namespace derail {
namespace {

/// The opcodes are those of Python's pickletools, for protocols 2 to 5.
class PickleScanner {
 public:
  PickleScanner(std::string_view bytes, const std::string& path) : rest_(bytes), path_(path) {}

  void scan(const PickleVisitor& visit) {
    if (!rest_.starts_with('\x80')) refuse();
    for (char opcode = take(1)[0]; opcode != '.'; opcode = take(1)[0]) {
      if (is_bookkeeping(opcode)) continue;
      const PickledValue value = value_of(opcode);
      if (last_text_) visit(*last_text_, value);
      last_text_ = value.text;
    }
    if (!rest_.empty()) refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    throw Error(fmt::format("{}: it is not a whole pickle", path_));
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) refuse();
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  std::uint64_t number(std::size_t size_bytes) {
    std::uint64_t value = 0;
    take(size_bytes).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  void skip_line() { take(std::min(rest_.find('\n'), rest_.size()) + 1); }

  void remember(std::uint64_t index) {
    if (last_text_) texts_[index] = *last_text_;
    ++remembered_;
  }

  PickledValue recall(std::uint64_t index) const {
    const auto found = texts_.find(index);
    return found == texts_.end() ? PickledValue{} : PickledValue{.text = found->second};
  }

  /// Consumes an opcode that can stand between a key and its value.
  bool is_bookkeeping(char opcode) {
    if (opcode == '\x80' || opcode == '\x95') {
      take(opcode == '\x80' ? 1 : 8);
    } else if (opcode == 'q' || opcode == 'r') {
      remember(number(opcode == 'q' ? 1 : 4));
    } else if (opcode == '\x94') {
      remember(remembered_);
    } else {
      return false;
    }
    return true;
  }

  PickledValue value_of(char opcode) {
    switch (opcode) {
      case 'N':
        return {.is_none = true};
      case 'K':
        return {.integer = number(1)};
      case 'M':
        return {.integer = number(2)};
      case 'J':
        return {.integer = static_cast<std::int32_t>(number(4))};
      case '\x8a':
        return {.integer = number(number(1))};
      case '\x8c':
        return {.text = take(number(1))};
      case 'X':
        return {.text = take(number(4))};
      case 'h':
        return recall(number(1));
      case 'j':
        return recall(number(4));
      default:
        skip_argument(opcode);
        return {};
    }
  }

  void skip_argument(char opcode) {
    const auto is_one_of = [&](std::string_view opcodes) {
      return opcodes.find(opcode) != std::string_view::npos;
    };
    if (is_one_of("UC")) {
      take(number(1));
    } else if (is_one_of("TB\x8b")) {
      take(number(4));
    } else if (is_one_of("\x8d\x8e\x96")) {
      take(number(8));
    } else if (opcode == 'G') {
      take(8);
    } else if (opcode == 'c') {
      skip_line();
      skip_line();
    } else if (!is_one_of(
                   "(012QRabd}el]ost)u\x81\x85\x86\x87\x88\x89\x8f\x90\x91\x92\x93\x97\x98")) {
      refuse();
    }
  }

  std::string_view rest_;
  const std::string& path_;
  std::optional<std::string_view> last_text_;
  std::unordered_map<std::uint64_t, std::string_view> texts_;
  std::uint64_t remembered_ = 0;
};

}  // namespace

void scan_pickle(std::string_view bytes, const std::string& path, const PickleVisitor& visit) {
  PickleScanner(bytes, path).scan(visit);
}

void scan_torch_file(Storage& storage, const std::string& path, const PickleVisitor& visit) {
  const auto reader = storage.open(path);
  const std::vector<ZipMember> members = read_zip_members(*reader, path);
  const auto data = std::ranges::find_if(
      members, [](const ZipMember& member) { return member.name.ends_with("data.pkl"); });
  if (data == members.end()) throw Error(path + ": it has no data.pkl, as torch.save writes");
  if (data->stored_bytes > kMaxPickleBytes) {
    throw Error(path + ": its data.pkl is larger than the limit of 1 GiB");
  }
  scan_pickle(read_zip_member(*reader, *data, path), path, visit);
}

}  // namespace derail
