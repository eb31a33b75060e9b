#include "model/backends/tensor/device.h"

#include "props/cli/tensors.h"

namespace derail::cli {

void prepare_device(const std::string& name) { use_deterministic_algorithms(open_device(name)); }

}  // namespace derail::cli
