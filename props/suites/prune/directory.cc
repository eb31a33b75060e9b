#include "props/suites/prune/directory.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/env/files.h"
#include "props/suites/checkpoint/stored.h"
#include "props/suites/prune/eval_text.h"
#include "props/suites/prune/formats.h"
#include "props/suites/prune/tools.h"
#include "sim/storage/disk.h"

namespace derail::props::prune {
namespace {

constexpr std::string_view kOrbaxUnfinished = ".orbax-checkpoint-tmp-0";

std::string full_path(std::string_view path) { return join_path(kModelDir, path); }

void read_below(Storage& storage, const std::string& relative, Listing& listing) {
  for (const Entry& entry :
       entries_of(storage, relative.empty() ? kModelDir : full_path(relative))) {
    const std::string name = join_path(relative, entry.name);
    if (entry.kind == EntryKind::directory) {
      read_below(storage, name, listing);
    } else if (entry.kind == EntryKind::symlink) {
      listing[name] = storage.file_system()->read_link(full_path(name));
    } else {
      listing[name] = bytes_of(storage, full_path(name)).value_or("");
    }
  }
}

/// Nothing for a file that is missing.
std::optional<std::string> damaged_bytes(const SavedFile& file,
                                         const std::optional<Damage>& damage) {
  std::string bytes = file.bytes;
  if (!damage || damage->file != file.name) return bytes;
  if (damage->harm == Harm::missing) return std::nullopt;
  if (damage->harm == Harm::flipped) {
    bytes[std::min(bytes.rfind(kTensorBytes), bytes.size() - 1)] ^= 1;
  } else {
    bytes.resize(damage->harm == Harm::empty ? 0 : bytes.size() * damage->percent / 100);
  }
  return bytes;
}

class Planter {
 public:
  Planter(const Workload& workload, sim::Disk& disk) : workload_(workload), disk_(disk) {}

  void plant() {
    disk_.plant_directory(kModelDir);
    plant_file("config.yaml", "a run's settings");
    std::optional<PointerFile> pointer;
    for (const Save& save : workload_.saves) {
      if (save.by_writer) continue;
      plant_save(workload_, save, checkpoint_name_of(workload_.tool, save.step));
      if (save.rewritten) write_again(save);
      pointer = pointer_to(workload_.tool, save.step);
    }
    if (pointer) plant_file(pointer->name, pointer->text);
    if (has_eval_file(workload_.eval_style)) plant_file(kEvalFile, first_eval_text(workload_));
    if (workload_.eval_style == EvalStyle::dangling)
      disk_.plant_symlink(full_path(kEvalFile), "gone");
    std::set<std::string> linked;
    for (const Link& link : workload_.links) plant_link(link, linked);
    for (const LookAlike kind : workload_.look_alikes) {
      for (const int index : {0, 1}) plant_look_alike(kind, index);
    }
  }

 private:
  void plant_file(std::string_view path, std::string_view bytes) {
    disk_.plant_file(full_path(path), bytes);
  }

  void plant_save(const Workload& workload, const Save& save, const std::string& name) {
    for (const SavedFile& file : files_of(workload, save)) {
      if (const auto bytes = damaged_bytes(file, save.damage))
        plant_file(path_in(name, file.name), *bytes);
    }
    if (save.marked) plant_file(path_in(name, kTrainersMark), "in progress...");
  }

  /// Planted files have the time 0, and these get that of the writer's clock.
  void write_again(const Save& save) {
    const auto storage = disk_.connect(kWriterMachine);
    const std::string name = checkpoint_name_of(workload_.tool, save.step);
    for (const SavedFile& file : files_of(workload_, save)) {
      const auto bytes = damaged_bytes(file, save.damage);
      if (bytes) write_file(*storage, full_path(path_in(name, file.name)), *bytes);
    }
  }

  void plant_link(const Link& link, std::set<std::string>& linked) {
    const std::string path = link_path(workload_, link);
    if (!linked.insert(path).second) return;
    const std::string name = checkpoint_name_of(workload_.tool, link.to);
    const std::string file = files_of(workload_, *workload_.save_at(link.to)).front().name;
    disk_.plant_symlink(full_path(path), link.in ? "../" + path_in(name, file) : name);
  }

  void plant_look_alike(LookAlike kind, int index) {
    const Step number = 1000 * (static_cast<Step>(kind) + 1) + index;
    const std::string name = checkpoint_name_of(workload_.tool, number);
    const Save sound{.step = number};
    switch (kind) {
      case LookAlike::runs:
      case LookAlike::deep_runs:
        plant_file(fmt::format("{}/results.csv", number), "a run's results");
        return plant_save({Tool::orbax}, sound,
                          fmt::format("{}/{}100", number, kind == LookAlike::runs ? "" : "a/b/"));
      case LookAlike::seeds:
        return plant_save(workload_, {.step = 100}, fmt::format("seed_{}", index));
      case LookAlike::backups:
        return plant_save(workload_, sound, name + ".bak");
      case LookAlike::notes:
        return plant_file(path_in(name, "notes.txt"), "no checkpoint");
      case LookAlike::symlinks:
        plant_save(workload_, sound, path_in("archive", name));
        return disk_.plant_symlink(full_path(name), path_in("archive", name));
      case LookAlike::temporary:
        return plant_save(workload_, sound,
                          workload_.tool == Tool::orbax ? name + std::string(kOrbaxUnfinished)
                                                        : fmt::format("tmp-checkpoint-{}", number));
    }
  }

  const Workload& workload_;
  sim::Disk& disk_;
};

void make_directories(FileSystem& system, const std::string& path) {
  if (system.stat(path)) return;
  make_directories(system, parent_path(path));
  system.make_directory(path);
}

/// In two parts, so that a reader may see only the first.
void write_slowly(Writer& writer, std::string_view bytes) {
  write_all(writer, bytes.substr(0, bytes.size() / 2));
  write_all(writer, bytes.substr(bytes.size() / 2));
  writer.close();
}

void write_save(const Workload& workload, const Save& save, Storage& storage) {
  FileSystem* system = storage.file_system();
  const std::string path = full_path(checkpoint_name_of(workload.tool, save.step));
  const bool renames = workload.tool == Tool::orbax && system != nullptr;
  const std::string draft = renames ? path + std::string(kOrbaxUnfinished) : path;
  for (const SavedFile& file : files_of(workload, save)) {
    if (system != nullptr) make_directories(*system, parent_path(path_in(draft, file.name)));
    write_slowly(*storage.create(path_in(draft, file.name)), file.bytes);
  }
  if (renames) system->rename(draft, path);
}

void add_result(EvalStyle style, const Save& save, Storage& storage) {
  const std::string path = full_path(kEvalFile);
  const std::string line = eval_record(style, save).append(eval_separator(style));
  if (FileSystem* system = storage.file_system()) return write_slowly(*system->append(path), line);
  write_file(storage, path, read_file(storage, path, kMaxUserFileBytes) + line);
}

}  // namespace

Listing read_listing(Storage& storage) {
  Listing listing;
  read_below(storage, "", listing);
  return listing;
}

std::string path_in(const std::string& name, const std::string& file) {
  return file.empty() ? name : join_path(name, file);
}

std::string link_path(const Workload& workload, const Link& link) {
  const std::string name = fmt::format("link-{}", link.to);
  return link.in ? path_in(checkpoint_name_of(workload.tool, *link.in), name) : name;
}

void plant_directory(const Workload& workload, sim::World& world) {
  Planter(workload, world.disk()).plant();
}

void act_as_writer(const Workload& workload, Storage& storage) {
  for (const Save& save : workload.saves) {
    if (!save.by_writer) continue;
    write_save(workload, save, storage);
    if (const auto pointer = pointer_to(workload.tool, save.step)) {
      const auto writer = storage.create(full_path(pointer->name));
      write_all(*writer, pointer->text);
      writer->close();
    }
    if (save.loss && has_eval_file(workload.eval_style))
      add_result(workload.eval_style, save, storage);
  }
}

}  // namespace derail::props::prune
