#include "props/tools/crash/open_watcher.h"

#include <sys/inotify.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace derail::props::crash {

// One instance serves all states, since closing one takes the kernel milliseconds.
OpenWatcher::OpenWatcher() : events_(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) {}

void OpenWatcher::watch(const std::string& path, std::string label) {
  const int number = ::inotify_add_watch(events_.get(), path.c_str(), IN_OPEN);
  if (number >= 0) labels_[number] = std::move(label);
  if (number < 0 && errno != ENOENT) sees_all_ = false;
}

std::set<std::string> OpenWatcher::finish() {
  for (const auto& [number, label] : labels_) ::inotify_rm_watch(events_.get(), number);
  std::set<std::string> opened;
  std::array<char, 16 << 10> buffer;
  for (ssize_t size = 0; (size = ::read(events_.get(), buffer.data(), buffer.size())) > 0;) {
    inotify_event event{};
    for (const char* at = buffer.data(); at < buffer.data() + size; at += event.len) {
      std::memcpy(&event, at, sizeof event);
      at += sizeof event;
      if ((event.mask & IN_Q_OVERFLOW) != 0) sees_all_ = false;
      const auto label = labels_.find(event.wd);
      if ((event.mask & (IN_OPEN | IN_ISDIR)) == IN_OPEN && label != labels_.end()) {
        opened.insert(label->second + (event.len > 0 ? at : ""));
      }
    }
  }
  labels_.clear();
  return opened;
}

}  // namespace derail::props::crash
