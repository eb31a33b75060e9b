#pragma once

#include <unistd.h>

#include <fstream>

namespace derail::bench {

inline double resident_mib() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(::getpagesize()) / (1 << 20);
}

}  // namespace derail::bench
