#include "model/env/storage.h"

#include <fmt/format.h>

#include <exception>

#include "model/env/files.h"

namespace derail {
namespace {

std::string_view usual_cause(StorageCode code) {
  switch (code) {
    case StorageCode::not_found:
      return "no such file or directory";
    case StorageCode::already_exists:
      return "it already exists";
    case StorageCode::not_empty:
      return "directory not empty";
    case StorageCode::wrong_kind:
      return "a file where a directory should be, or the reverse";
    case StorageCode::denied:
      return "permission denied";
    case StorageCode::no_space:
      return "no space left on device";
    case StorageCode::io:
      return "input/output error";
    case StorageCode::stale:
      return "stale file handle";
    case StorageCode::busy:
      return "the storage is busy";
    case StorageCode::timed_out:
      return "timed out";
    case StorageCode::unsupported:
      return "operation not supported";
  }
  return "unknown error";
}

}  // namespace

StorageError::StorageError(StorageCode code, std::string_view call, std::string_view path,
                           std::string_view cause)
    : Error(fmt::format("{} {}: {}", call, path, cause.empty() ? usual_cause(code) : cause)),
      code_(code) {}

bool StorageError::transient() const {
  return code_ == StorageCode::stale || code_ == StorageCode::busy ||
         code_ == StorageCode::timed_out;
}

std::string FileSystem::read_link(const std::string& path) {
  throw StorageError(StorageCode::io, "readlink", path, "this storage cannot read symlinks");
}

std::vector<std::optional<FileStatus>> FileSystem::stat_each(const std::string& directory,
                                                             std::span<const std::string> names) {
  std::vector<std::optional<FileStatus>> statuses;
  statuses.reserve(names.size());
  for (const std::string& name : names) statuses.push_back(stat(join_path(directory, name)));
  return statuses;
}

void FileSystem::remove_files(const std::string& directory, std::span<const std::string> names) {
  std::exception_ptr first_failure;
  for (const std::string& name : names) {
    try {
      remove_file(join_path(directory, name));
    } catch (const StorageError& error) {
      if (!first_failure && error.code() != StorageCode::not_found) {
        first_failure = std::current_exception();
      }
    }
  }
  if (first_failure) std::rethrow_exception(first_failure);
}

}  // namespace derail
