#include "sim/process/caches.h"

#include <cstdlib>

#include "sim/process/paths.h"

namespace derail::sim {
namespace {

std::string variable_or(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : otherwise;
}

}  // namespace

std::vector<std::string> cache_folders() {
  // Never ~/.cache or HF_HOME as a whole, since some programs keep their checkpoints there.
  const std::string home = variable_or("HOME", "/");
  const std::string cache = variable_or("XDG_CACHE_HOME", home + "/.cache");
  const std::string config = variable_or("XDG_CONFIG_HOME", home + "/.config");
  const std::string hub = variable_or("HF_HOME", cache + "/huggingface");
  std::vector<std::string> folders = {
      variable_or("HF_HUB_CACHE", hub + "/hub"),
      variable_or("HF_DATASETS_CACHE", hub + "/datasets"),
      variable_or("HF_MODULES_CACHE", hub + "/modules"),
      variable_or("HF_XET_CACHE", hub + "/xet"),
      hub + "/assets",
      hub + "/evaluate",
      hub + "/metrics",
      variable_or("TORCH_HOME", cache + "/torch") + "/hub",
      cache + "/torch/kernels",
      variable_or("TORCH_EXTENSIONS_DIR", cache + "/torch_extensions"),
      variable_or("TRITON_HOME", home) + "/.triton",
      variable_or("CUDA_CACHE_PATH", home + "/.nv"),
      variable_or("MPLCONFIGDIR", cache + "/matplotlib"),
      config + "/matplotlib",
      cache + "/fontconfig"};
  for (const char* name : {"PYTHONPYCACHEPREFIX", "TRANSFORMERS_CACHE", "TRITON_CACHE_DIR",
                           "TORCHINDUCTOR_CACHE_DIR", "NUMBA_CACHE_DIR"}) {
    if (const std::string given = variable_or(name, ""); !given.empty()) folders.push_back(given);
  }
  for (std::string& folder : folders) folder = canonical_path(folder);
  return folders;
}

}  // namespace derail::sim
