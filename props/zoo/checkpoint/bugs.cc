#include "props/zoo/checkpoint/bugs.h"

namespace derail::props {

std::vector<Bug> checkpoint_bugs() {
  std::vector<Bug> bugs;
  for (const auto& group : {retention_bugs(), durability_bugs(), coordination_bugs()}) {
    bugs.insert(bugs.end(), group.begin(), group.end());
  }
  return bugs;
}

}  // namespace derail::props
