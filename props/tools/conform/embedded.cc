#include "props/tools/conform/embedded.h"

namespace derail::props::conform {

const std::vector<EmbeddedFile>& embedded_python() {
  static const std::vector<EmbeddedFile> files = {
      {
          "deepspeed_driver.py",
#include "props/tools/conform/python/deepspeed_driver.py.inc"
      },
      {
          "fsdp2_driver.py",
#include "props/tools/conform/python/fsdp2_driver.py.inc"
      },
      {
          "ddp_driver.py",
#include "props/tools/conform/python/ddp_driver.py.inc"
      },
      {
          "deepspeed_config.py",
#include "props/tools/conform/python/deepspeed_config.py.inc"
      },
      {
          "deepspeed_user_config.py",
#include "props/tools/conform/python/deepspeed_user_config.py.inc"
      },
      {
          "case.py",
#include "props/tools/conform/python/case.py.inc"
      },
      {
          "scripts.py",
#include "props/tools/conform/python/scripts.py.inc"
      },
      {
          "stack.py",
#include "props/tools/conform/python/stack.py.inc"
      },
      {
          "driver.py",
#include "props/tools/conform/python/driver.py.inc"
      },
      {
          "loop.py",
#include "props/tools/conform/python/loop.py.inc"
      },
      {
          "probe.py",
#include "props/tools/conform/python/probe.py.inc"
      },
  };
  return files;
}

}  // namespace derail::props::conform
