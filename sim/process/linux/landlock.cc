#include "sim/process/linux/landlock.h"

#include <fcntl.h>

#include <cstdint>
#include <filesystem>

namespace derail::sim {
namespace {

// From linux/landlock.h, which the oldest headers that derail builds with lack.
constexpr long kCreateRuleset = 444;
constexpr long kAddRule = 445;
constexpr long kRestrictSelf = 446;
constexpr long kAskForVersion = 1;
constexpr long kPathBeneath = 1;
constexpr std::uint64_t kWriteFile = 1 << 1;
/// To remove, make and move every kind of name.
constexpr std::uint64_t kChangeNames = (1 << 14) - (1 << 4);
constexpr std::uint64_t kTruncate = 1 << 14;

struct [[gnu::packed]] PathRule {
  std::uint64_t rights;
  std::int32_t folder;
};

}  // namespace

WriteFence::WriteFence(const std::vector<std::string>& writable) {
  const long version = ::syscall(kCreateRuleset, nullptr, 0L, kAskForVersion);
  // The first version refuses every rename from one folder to another.
  if (version < 2) return;
  const std::uint64_t on_files = kWriteFile | (version >= 3 ? kTruncate : 0);
  const std::uint64_t all = on_files | kChangeNames;
  rules_ = Descriptor(static_cast<int>(::syscall(kCreateRuleset, &all, sizeof all, 0L)));
  for (const std::string& folder : writable) allow(folder, all);
  allow("/proc", on_files);
  std::error_code ignored;
  for (const auto& device : std::filesystem::directory_iterator("/dev", ignored)) {
    if (!device.is_symlink(ignored) && device.path() != "/dev/shm") allow(device.path(), on_files);
  }
}

void WriteFence::allow(const std::string& path, std::uint64_t rights) const {
  const Descriptor place(::open(path.c_str(), O_PATH | O_CLOEXEC));
  const PathRule rule{rights, place.get()};
  ::syscall(kAddRule, long{rules_.get()}, kPathBeneath, &rule, 0L);
}

void WriteFence::raise() const {
  if (rules_.get() >= 0) ::syscall(kRestrictSelf, long{rules_.get()}, 0L);
}

}  // namespace derail::sim
