#include "sim/process/linux/listings.h"

#include <dirent.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstring>

#include "sim/process/linux/tracee.h"

namespace derail::sim {
namespace {

std::string record_of(const ListedName& listed) {
  constexpr std::size_t kHeadBytes = offsetof(dirent64, d_name);
  constexpr std::size_t kAlignment = alignof(dirent64);
  const std::size_t size = (kHeadBytes + listed.name.size() + kAlignment) / kAlignment * kAlignment;
  const dirent64 head{.d_ino = listed.inode,
                      .d_off = 1,
                      .d_reclen = static_cast<unsigned short>(size),
                      .d_type = listed.type};
  std::string record(reinterpret_cast<const char*>(&head), kHeadBytes);
  record.append(listed.name).resize(size);
  return record;
}

}  // namespace

Rewrite Listings::next(const Stop& stop, const FileView& view, const Found& folder,
                       const std::string& opened) {
  if (!view.is_merged(folder, opened)) return {};
  const Tracee tracee(stop.thread);
  const std::optional<OpenFileState> state = tracee.state_of(stop.arguments[0]);
  if (!state) return {};
  Listing& listing = listings_[{tracee.process(), static_cast<int>(stop.arguments[0])}];
  if (state->position == 0) {
    const std::vector<ListedName> names = view.list(folder);
    listing = {opened, {names.begin(), names.end()}};
    for (const char* name : {"..", "."}) {
      listing.left.push_front({name, folder.file->identity.inode, DT_DIR});
    }
  }
  // The kernel began this one, before the folder's first change.
  if (listing.opened != opened) return {};
  std::string records;
  for (; !listing.left.empty(); listing.left.pop_front()) {
    const std::string record = record_of(listing.left.front());
    if (records.size() + record.size() > static_cast<std::uint32_t>(stop.arguments[2])) break;
    records += record;
  }
  if (records.empty()) return {.answer = listing.left.empty() ? 0 : -EINVAL};
  if (!tracee.write(stop.arguments[1], records)) return {.answer = -EFAULT};
  // This gives the right result, and leaves a position by which a rewind can be told.
  return {.values = {{1, records.size()}, {2, SEEK_SET}}, .number = SYS_lseek};
}

}  // namespace derail::sim
