#include <fmt/format.h>

#include <algorithm>

#include "model/checkpoint/store/agreement.h"
#include "model/checkpoint/store/file_ops.h"
#include "model/checkpoint/store/file_store.h"
#include "model/checkpoint/store/snapshot.h"
#include "model/env/files.h"
#include "model/env/probe.h"

namespace derail {
namespace {

[[noreturn]] void fail_as_fenced(const std::string& staging) {
  throw Error(fmt::format(
      "{}: the files were removed before the commit. Is another job saving in this directory?",
      staging));
}

}  // namespace

void FileStore::begin(const SaveId& save, bool is_first) {
  if (is_first && save.sequence > 1) probe<"commit: an earlier save failed with no trace">();
  if (is_first) make_durable_directories(handle_, model_dir_);
  const std::string staging = path_of({LeftoverKind::saving, save});
  if (!handle_.succeeds_unless(StorageCode::not_found, [&] { make_directory(handle_, staging); })) {
    make_durable_directories(handle_, model_dir_);
    make_directory(handle_, staging);
  }
  try {
    handle_.storage().verify_guarantees(staging);
  } catch (const UsageError&) {
    // A pass could not remove it, since that begins with a rename.
    attempt([&] {
      remove_trees(handle_, {staging});
      return std::string();
    });
    throw;
  }
  if (!handle_.succeeds_unless(StorageCode::not_found,
                               [&] { make_directory(handle_, staging_folder(save)); })) {
    fail_as_fenced(staging);
  }
}

std::string FileStore::staging_folder(const SaveId& save) const {
  return join_path(path_of({LeftoverKind::saving, save}), folder_name(save));
}

void FileStore::commit(const Manifest& manifest) {
  const SaveId save = id_of(manifest.info);
  const std::string staging = path_of({LeftoverKind::saving, save});
  const std::string text = encode_manifest(manifest);
  const bool staged = handle_.succeeds_unless(StorageCode::not_found, [&] {
    write_file(handle_.storage(), join_path(staging, manifest_name(save)), text);
    handle_.storage().file_system()->sync(staging_folder(save));
    handle_.storage().file_system()->sync(staging);
  });
  if (!staged) fail_as_fenced(staging);
  check_files(manifest);

  // A round is in vain only if the step's directory went away during it.
  while (!rename_to_commit(save, staging, path_of(save.step))) {
    if (!set_aside_if_foreign(save.step) && commit_beside_others(save)) break;
  }
  sync_directory(handle_, model_dir_);
}

void FileStore::check_files(const Manifest& manifest) {
  const std::string folder = staging_folder(id_of(manifest.info));
  const auto stat = [&](const std::string& path) {
    return handle_.retry([&] { return handle_.storage().stat(path); });
  };
  Backoff pauses = handle_.backoff();
  for (const FileRecord& file : manifest.files) {
    const std::string path = join_path(folder, file.name);
    // An NFS client sees late what the other ranks' machines wrote.
    for (auto status = stat(path); !status || status->size_bytes != file.size_bytes;
         status = stat(path)) {
      if (!stat(folder)) fail_as_fenced(folder);
      if (!pauses.pause()) {
        throw Error(fmt::format("{}: it was removed or changed before the commit", path));
      }
    }
  }
}

/// Returns false if a directory is in the way.
bool FileStore::rename_to_commit(const SaveId& save, const std::string& from,
                                 const std::string& to) {
  for (Backoff pauses = handle_.backoff();;) {
    try {
      handle_.storage().file_system()->rename(from, to);
      return true;
    } catch (const StorageError& error) {
      if (names_in(handle_, save.step).of(save).has_manifest()) {
        probe<"commit: the rename failed but happened">();
        return true;
      }
      if (error.code() == StorageCode::not_empty) return false;
      if (error.code() == StorageCode::wrong_kind) {
        for (const SurveyEntry& entry : list().ignored) {
          if (entry.info.step != save.step) continue;
          throw UsageError(fmt::format("{} is in the way: {}. Move it, or save another step.",
                                       entry.info.path, entry.problem));
        }
      }
      if (error.code() == StorageCode::not_found) fail_as_fenced(from);
      if (!error.transient() || !pauses.pause()) throw;
    }
  }
}

// Refusing would stop training for good at this step, and the files may be worth something.
// Another job may move the same directory, and commit in its place, between the look and the
// rename. Both choose the same name before they look, so the second rename finds it taken.
bool FileStore::set_aside_if_foreign(Step step) {
  const std::vector<Entry> entries = list_if_there(handle_, model_dir_);
  std::string name;
  for (int number = 1; name.empty() || std::ranges::count(entries, name, &Entry::name) > 0;
       ++number) {
    name = fmt::format("set-aside-{}-{}", number, checkpoint_name(step));
  }
  const Inspection found = inspect_snapshot(handle_, *this, checkpoint_name(step), step);
  const std::optional<SurveyEntry>& existing = found.entry;
  // An empty one is in nobody's way, so another job could commit onto it.
  if (!existing || existing->info.sequence != 0 || found.is_empty) return false;

  probe<"commit: another tool's directory is in the way">();
  const std::string aside = join_path(model_dir_, name);
  bool moved = false;
  handle_.succeeds_unless(StorageCode::not_empty,
                          [&] { moved = move_if_there(handle_, path_of(step), aside); });
  if (moved) {
    handle_.env().log.warn(fmt::format("moved {} to {}, to save that step: {}", path_of(step),
                                       aside, existing->problem));
  }
  return true;
}

/// Commits into the step's existing directory. Returns false if that has gone.
bool FileStore::commit_beside_others(const SaveId& save) {
  probe<"commit: saving a step again">();
  const std::string staging = path_of({LeftoverKind::saving, save});
  const std::string target = path_of(save.step);
  // The staging directory stays, to lead a pass to whichever save is no longer needed.
  sync_directory(handle_, model_dir_);
  if (!move_if_there(handle_, staging_folder(save), join_path(target, folder_name(save)))) {
    // Then the staging directory must not be committed either.
    if (std::ranges::count(list_if_there(handle_, staging), folder_name(save), &Entry::name) == 0) {
      fail_as_fenced(staging);
    }
    probe<"corner: a step's directory went away during a commit">();
    return false;
  }
  if (!sync_if_there(handle_, target)) fail_as_fenced(target);
  const std::string manifest = manifest_name(save);
  if (!rename_to_commit(save, join_path(staging, manifest), join_path(target, manifest))) {
    throw Error(fmt::format("{}: it is a directory", join_path(target, manifest)));
  }
  if (!sync_if_there(handle_, target)) fail_as_fenced(target);
  return true;
}

}  // namespace derail
