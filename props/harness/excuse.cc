#include "props/harness/excuse.h"

namespace derail::props {

const std::vector<std::string_view>& excuse_names() {
  static const std::vector<std::string_view> names = {"bit-rot",
                                                      "failed-under-fault",
                                                      "failed-beside-other-job",
                                                      "restore-after-notice",
                                                      "pin-beside-other-job",
                                                      "late-manifest",
                                                      "lasting-fence",
                                                      "unsettled-after-disturbance",
                                                      "unsettled-while-unsure",
                                                      "fsync-lost-data",
                                                      "eval-file-overwritten",
                                                      "either-recent",
                                                      "either-best",
                                                      "either-awaiting-eval",
                                                      "either-tear",
                                                      "either-overflow",
                                                      "no-error-bound",
                                                      "ranks-stopped-by-fault",
                                                      "gas-refused-every-time",
                                                      "damage-cannot-be-seen",
                                                      "nothing-was-whole"};
  return names;
}

}  // namespace derail::props
