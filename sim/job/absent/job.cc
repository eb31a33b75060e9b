#include "sim/job/job.h"

#include "model/env/error.h"

namespace derail::sim::job {

JobLog run_job(World& /*world*/, const Servers& /*servers*/, RunFiles& /*files*/,
               const Launch& /*launch*/) {
  throw Error("this derail cannot run jobs: it needs libseccomp, on x86-64 or arm64");
}

}  // namespace derail::sim::job
