// What `derail` links in place of props/cli/tensor and props/zoo/gradient.

#include "props/cli/loop.h"
#include "props/cli/tensors.h"
#include "props/cli/train.h"
#include "props/zoo/catalog.h"

namespace derail {

const props::TensorCatalog* props::tensor_catalog() { return nullptr; }

void cli::prepare_device(const std::string& /*name*/) {}

cli::Result cli::run_loop_command(const LoopArguments& /*arguments*/) {
  throw props::NeedsTensors("derail loop needs tensors.");
}

cli::Result cli::run_train_command(const TrainFlags& /*flags*/) {
  throw props::NeedsTensors("derail train needs tensors.");
}

}  // namespace derail
