#include "model/checkpoint/foreign/file_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "model/checkpoint/foreign/layouts.h"
#include "model/checkpoint/foreign/zip.h"
#include "model/checkpoint/format/safetensors.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

constexpr std::uint64_t kMaxMetadataBytes = 1 << 30;

/// The path from the folder of `listed`, which lies beside `lister`. Throws if it is not there.
std::string listed_file(const Folder& folder, const std::string& lister, std::string_view listed) {
  const std::string name = lister.substr(0, lister.rfind('/') + 1).append(listed);
  if (folder.has_file(name)) return name;
  throw Error(fmt::format("{} is missing, though {} lists it", folder.path_of(shortened(name, 200)),
                          base_name(lister)));
}

class FileChecker {
 public:
  FileChecker(Storage& storage, const Folder& folder, const std::string& name, FileChecks& checks)
      : storage_(storage),
        folder_(folder),
        name_(name),
        path_(folder.path_of(name)),
        checks_(checks) {}

  /// Returns whether a checksum covered its data.
  bool check() {
    const std::string base = base_name(name_);
    if (base.ends_with(".pt") || base.ends_with(".pth") || base.ends_with(".bin") ||
        base.ends_with(".distcp")) {
      return check_torch_file();
    }
    if (base == ".metadata") {
      check_dcp_metadata();
    } else if (base.ends_with(".safetensors")) {
      checks_.methods.insert("safetensors headers and sizes");
      read_safetensors_header(*storage_.open(path_), path_);
    } else if (base.ends_with(".index.json")) {
      checks_.methods.insert("listed files exist");
      read_weight_index(storage_, folder_, name_);
    } else if (base.ends_with(".json") || base.ends_with("_METADATA")) {
      checks_.methods.insert("JSON syntax");
      read_python_json(storage_, path_);
    } else if (base == "manifest.ocdbt") {
      check_ocdbt_manifest();
    }
    return false;
  }

 private:
  template <std::size_t Size>
  std::array<char, Size> first_bytes(Reader& reader) const {
    std::array<char, Size> bytes{};
    read_fully(reader, 0, bytes);
    return bytes;
  }

  bool check_torch_file() {
    const auto reader = storage_.open(path_);
    // A rank with nothing to save leaves an empty file, which the metadata does not list.
    if (reader->size() == 0 && name_.ends_with(".distcp")) return true;
    const auto start = first_bytes<4>(*reader);
    const std::string_view magic(start.data(), start.size());
    const bool is_bare_pickle = magic.starts_with('\x80');
    if (is_bare_pickle || magic == "\x28\xb5\x2f\xfd") return false;  // The latter is zstd.
    checks_.methods.insert("zip structure and CRC-32");
    bool covered = true;
    for (const ZipMember& member : read_zip_members(*reader, path_)) {
      covered &= check_zip_member(*reader, member, path_) || member.stored_bytes == 0;
    }
    return covered;
  }

  void check_dcp_metadata() {
    checks_.methods.insert("listed files exist");
    const std::string pickle = read_file(storage_, path_, kMaxMetadataBytes);
    if (!pickle.starts_with('\x80') || !pickle.ends_with("b.")) {
      throw Error(fmt::format("{}: it is not a whole pickle of checkpoint metadata", path_));
    }
    // The names of the data files, as "__0_0.distcp", stand in it as plain text.
    constexpr std::string_view kSuffix = ".distcp";
    for (auto end = pickle.find(kSuffix); end != std::string::npos;
         end = pickle.find(kSuffix, end + 1)) {
      const std::size_t start = pickle.find_last_not_of("0123456789_", end - 1) + 1;
      if (pickle.compare(start, 2, "__") != 0) continue;
      const std::string name =
          listed_file(folder_, name_, pickle.substr(start, end + kSuffix.size() - start));
      if (folder_.files.at(name) == 0)
        throw Error(fmt::format("{} is empty", folder_.path_of(name)));
    }
  }

  void check_ocdbt_manifest() {
    checks_.methods.insert("OCDBT manifest lengths");
    const auto reader = storage_.open(path_);
    const auto start = first_bytes<12>(*reader);
    std::array<char, 8> length{};
    std::copy(start.begin() + 4, start.end(), length.begin());
    if (std::string_view(start.data(), 4) != "\x0c\xdb\x3a\x2a" ||
        std::bit_cast<std::uint64_t>(length) != reader->size()) {
      throw Error(fmt::format("{}: it is not a whole OCDBT manifest", path_));
    }
  }

  Storage& storage_;
  const Folder& folder_;
  const std::string& name_;
  std::string path_;
  FileChecks& checks_;
};

}  // namespace

FileChecks check_files(Storage& storage, const Folder& folder) {
  FileChecks checks;
  for (const auto& file : folder.files) {
    std::string problem = problem_of([&] {
      if (FileChecker(storage, folder, file.first, checks).check()) return;
      checks.without_checksum.push_back(file.first);
    });
    if (!problem.empty()) checks.problems.push_back(std::move(problem));
  }
  return checks;
}

std::set<std::string> read_weight_index(Storage& storage, const Folder& folder,
                                        const std::string& name) {
  const Json index = read_python_json(storage, folder.path_of(name));
  std::set<std::string> files;
  for (const auto& [tensor, file] : JsonView(index, folder.path_of(name))["weight_map"].members()) {
    files.insert(listed_file(folder, name, file.string()));
  }
  return files;
}

}  // namespace derail
