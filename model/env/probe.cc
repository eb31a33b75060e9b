#include "model/env/probe.h"

namespace derail {
namespace {

std::vector<ProbeSite*>& registry() {
  static std::vector<ProbeSite*> sites;
  return sites;
}

}  // namespace

ProbeSite::ProbeSite(std::string_view probe_name) : name(probe_name) { registry().push_back(this); }

const std::vector<ProbeSite*>& probe_sites() { return registry(); }

}  // namespace derail
