#include "model/checkpoint/foreign/file_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "model/checkpoint/foreign/nans.h"
#include "model/checkpoint/foreign/pickle.h"
#include "model/checkpoint/foreign/python_json.h"
#include "model/checkpoint/foreign/torch_file.h"
#include "model/checkpoint/foreign/zip.h"
#include "model/checkpoint/format/safetensors.h"
#include "model/env/files.h"
#include "model/text/words.h"

namespace derail {
namespace {

/// Others with these endings may be in any format.
constexpr std::string_view kTorchFiles =
    "*.pt *.pth *.ckpt *.distcp *model*.bin optimizer*.bin scheduler*.bin sampler*.bin "
    "dl_state_dict*.bin training_args.bin random_states_*.pkl custom_checkpoint_*.pkl";

/// The path from the folder of `listed`, which lies beside `lister`. Throws if it is not there.
std::string listed_file(const Folder& folder, const std::string& lister, std::string_view listed) {
  const std::string name = lister.substr(0, lister.rfind('/') + 1).append(listed);
  if (folder.has_file(name)) return name;
  throw Error(fmt::format("{} is missing, though {} lists it", folder.path_of(shortened(name, 200)),
                          base_name(lister)));
}

class FileChecker {
 public:
  FileChecker(Storage& storage, const Folder& folder, const std::string& name, CheckDepth depth,
              FileChecks& checks)
      : storage_(storage),
        folder_(folder),
        name_(name),
        path_(folder.path_of(name)),
        base_(base_name(path_)),
        depth_(depth),
        checks_(checks) {}

  /// Returns whether a checksum covered its data.
  bool check() {
    // macOS leaves one of these beside each file that it copies.
    if (base_.starts_with("._")) return false;
    if (base_ == "metadata.pkl") {
      checks_.methods.insert("pickle syntax");
      scan_pickle(read_file(storage_, path_, kMaxPickleBytes), path_, [](auto, const auto&) {});
    } else if (base_.ends_with(".safetensors")) {
      checks_.methods.insert("safetensors headers and sizes");
      const auto reader = storage_.open(path_);
      check_values(*reader, read_safetensors_header(*reader, path_).tensors);
    } else if (matches_any(kStateFiles, base_)) {
      return check_torch_file();
    } else if (matches_any(".metadata __*.metadata", base_)) {
      check_dcp_metadata();
    } else if (base_.ends_with(".index.json")) {
      checks_.methods.insert("listed files exist");
      read_weight_index(storage_, folder_, name_);
    } else if (is_json()) {
      checks_.methods.insert("JSON syntax");
      scan_python_json(storage_, path_);
    } else if (base_.ends_with(".tensor.swp") && depth_ == CheckDepth::values) {
      // DeepSpeed's offloaded weights and moments. Pairs of sound halves are no NaN either.
      const auto reader = storage_.open(path_);
      require_no_nan(*reader, {.name = base_, .dtype = "F32", .size_bytes = reader->size()}, path_);
    } else if (base_ == "manifest.ocdbt") {
      check_ocdbt_manifest();
    }
    return false;
  }

 private:
  static std::string first_bytes(Reader& reader, std::size_t count) {
    std::string bytes(count, '\0');
    bytes.resize(read_fully(reader, 0, bytes));
    return bytes;
  }

  bool is_json() const {
    if (matches_any("*.json *_METADATA _sharding .zarray", base_)) return true;
    // Orbax gives an item of JSON this name, and others use it for anything.
    return base_ == "metadata" && first_bytes(*storage_.open(path_), 1) == "{";
  }

  bool check_torch_file() {
    // It is an archive for each tensor, too many to visit; the metadata gives its size instead.
    if (base_.ends_with(".distcp") && depth_ == CheckDepth::structure) return false;
    const auto reader = storage_.open(path_);
    // A rank with nothing to save leaves an empty file, which the metadata does not list.
    if (reader->size() == 0 && base_.ends_with(".distcp")) return true;
    const std::string magic = first_bytes(*reader, 4);
    if (magic == "\x28\xb5\x2f\xfd") return false;  // zstd.
    if (magic.starts_with('\x80')) {
      check_pickled_file(*reader);
      return false;
    }
    const bool starts_as_zip = std::string_view("PK\3\4").starts_with(magic);
    if (!starts_as_zip && !matches_any(kTorchFiles, base_)) return false;
    const std::vector<ZipMember> members = read_zip_members(*reader, path_);
    if (depth_ == CheckDepth::structure) return false;
    checks_.methods.insert("zip structure and CRC-32");
    bool covered = true;
    for (const ZipMember& member : members) {
      covered &= check_member(*reader, member) || member.stored_bytes == 0;
    }
    return covered;
  }

  void check_pickled_file(Reader& reader) {
    if (is_legacy_torch_file(reader)) {
      checks_.methods.insert("legacy torch.save sizes");
      check_values(reader, read_legacy_torch_file(reader, path_).storages);
    } else if (base_.ends_with(".pkl") || matches_any(kTorchFiles, base_)) {
      // It may have raw arrays between its opcodes, as joblib writes, but it ends with STOP.
      char last = 0;
      read_fully(reader, reader.size() - 1, {&last, 1});
      if (last != '.') throw Error(path_ + ": it is not a whole pickle");
    }
  }

  /// Its checksum and its values, in one reading. Returns whether it has a checksum.
  bool check_member(Reader& reader, const ZipMember& member) {
    if (depth_ != CheckDepth::values) return check_zip_member(reader, member, path_);
    if (is_torch_pickle(member)) {
      storages_.clear();
      if (member.stored_bytes <= kMaxPickleBytes) {
        const std::string pickle = read_zip_member(reader, member, path_);
        // One that cannot be scanned may still be sound.
        problem_of([&] { storages_ = storages_in(pickle, path_); });
      }
    }
    const auto storage = storages_.find(base_name(member.name));
    if (storage == storages_.end()) return check_zip_member(reader, member, path_);
    const StoredTensor tensor = tensor_of(storage->first, storage->second);
    NanSearch search(tensor, path_);
    const bool covered =
        check_zip_member(reader, member, path_, [&](std::string_view bytes) { search.add(bytes); });
    search.finish();
    return covered;
  }

  void check_values(Reader& reader, const std::vector<StoredTensor>& tensors) const {
    if (depth_ != CheckDepth::values) return;
    for (const StoredTensor& tensor : tensors) require_no_nan(reader, tensor, path_);
  }

  void check_dcp_metadata() {
    checks_.methods.insert("listed files exist");
    std::map<std::string, std::uint64_t, std::less<>> ends;
    std::uint64_t* end = nullptr;
    std::uint64_t offset = 0;
    const auto visit = [&](std::string_view key, const PickledValue& value) {
      checks_.lists_optimizer |= key == "optimizer" || key.starts_with("optimizer.");
      if (key == "relative_path" && value.text) end = &ends[std::string(*value.text)];
      if (end == nullptr || !value.integer) return;
      if (key == "offset") offset = *value.integer;
      if (key == "length") *end = std::max<std::uint64_t>(*end, offset + *value.integer);
    };
    scan_pickle(read_file(storage_, path_, kMaxPickleBytes), path_, visit);
    for (const auto& [listed, needed] : ends) {
      const std::string name = listed_file(folder_, name_, listed);
      if (folder_.files.at(name).size_bytes >= needed) continue;
      // The listing has the size of a symlink, and not of what it points to.
      const std::uint64_t size = storage_.open(folder_.path_of(name))->size();
      if (size >= needed) continue;
      throw Error(fmt::format("{} has {}, but {} lists {}", folder_.path_of(name),
                              counted(size, "byte"), base_, needed));
    }
  }

  void check_ocdbt_manifest() {
    checks_.methods.insert("OCDBT manifest lengths");
    const auto reader = storage_.open(path_);
    const std::string start = first_bytes(*reader, 12);
    std::uint64_t length = 0;
    if (start.size() == 12) start.copy(reinterpret_cast<char*>(&length), sizeof length, 4);
    if (!start.starts_with("\x0c\xdb\x3a\x2a") || length != reader->size()) {
      throw Error(fmt::format("{}: it is not a whole OCDBT manifest", path_));
    }
  }

  Storage& storage_;
  const Folder& folder_;
  const std::string& name_;
  std::string path_;
  std::string base_;
  CheckDepth depth_;
  FileChecks& checks_;
  /// Of the archive that is being read.
  std::map<std::string, PickledStorage> storages_;
};

}  // namespace

FileChecks check_files(Storage& storage, const Folder& folder, CheckDepth depth) {
  FileChecks checks;
  for (const auto& file : folder.files) {
    const std::string& name = file.first;
    std::string problem = problem_of([&] {
      if (FileChecker(storage, folder, name, depth, checks).check()) return;
      checks.without_checksum.push_back(name.empty() ? base_name(folder.path) : name);
    });
    if (!problem.empty()) checks.problems.push_back(std::move(problem));
  }
  return checks;
}

std::set<std::string> read_weight_index(Storage& storage, const Folder& folder,
                                        const std::string& name) {
  std::set<std::string> files;
  scan_python_json(storage, folder.path_of(name), [&](auto keys, const JsonLeaf& leaf) {
    const auto* file = std::get_if<std::string_view>(&leaf);
    if (file != nullptr && keys.size() == 2 && keys[0] == "weight_map") {
      files.insert(listed_file(folder, name, *file));
    }
  });
  if (files.empty()) throw Error(folder.path_of(name) + ": its weight_map lists no file");
  return files;
}

}  // namespace derail
