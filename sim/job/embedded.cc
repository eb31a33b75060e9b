#include "sim/job/embedded.h"

namespace derail::sim::job {

const std::vector<std::pair<std::string_view, std::string_view>>& rank_python() {
  static const std::vector<std::pair<std::string_view, std::string_view>> files = {
      {
          "__init__.py",
#include "sim/job/python/__init__.py.inc"
      },
      {
          "clock.py",
#include "sim/job/python/clock.py.inc"
      },
      {
          "cuda_on_cpu.py",
#include "sim/job/python/cuda_on_cpu.py.inc"
      },
      {
          "distributed.py",
#include "sim/job/python/distributed.py.inc"
      },
      {
          "frameworks.py",
#include "sim/job/python/frameworks.py.inc"
      },
      {
          "hub.py",
#include "sim/job/python/hub.py.inc"
      },
      {
          "late_imports.py",
#include "sim/job/python/late_imports.py.inc"
      },
      {
          "devices.py",
#include "sim/job/python/devices.py.inc"
      },
      {
          "observer.py",
#include "sim/job/python/observer.py.inc"
      },
      {
          "process_group.py",
#include "sim/job/python/process_group.py.inc"
      },
      {
          "rank.py",
#include "sim/job/python/rank.py.inc"
      },
      {
          "server.py",
#include "sim/job/python/server.py.inc"
      },
      {
          "sources.py",
#include "sim/job/python/sources.py.inc"
      },
      {
          "tensors.py",
#include "sim/job/python/tensors.py.inc"
      },
      {
          "work.py",
#include "sim/job/python/work.py.inc"
      },
      {
          "draws.py",
#include "sim/job/python/draws.py.inc"
      },
      {
          "gradients.py",
#include "sim/job/python/gradients.py.inc"
      },
      {
          "parameters.py",
#include "sim/job/python/parameters.py.inc"
      },
      {
          "shards.py",
#include "sim/job/python/shards.py.inc"
      },
      {
          "early_imports.py",
#include "sim/job/python/early_imports.py.inc"
      },
      {
          "on_import.py",
#include "sim/job/python/on_import.py.inc"
      },
      {
          "sketch.py",
#include "sim/job/python/sketch.py.inc"
      },
  };
  return files;
}

}  // namespace derail::sim::job
