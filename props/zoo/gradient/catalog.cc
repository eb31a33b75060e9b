#include "props/zoo/catalog.h"

#include "props/suites/train/suite.h"
#include "props/suites/zero/suite.h"
#include "props/zoo/gradient/bugs.h"

namespace derail::props {

const TensorCatalog* tensor_catalog() {
  static const TensorCatalog catalog{.zero = {&zero_suite(), 3, zero_enumeration},
                                     .train = {&train_suite(), 1},
                                     .bugs = gradient_bugs()};
  return &catalog;
}

}  // namespace derail::props
