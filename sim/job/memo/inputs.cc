#include "sim/job/memo/inputs.h"

#include "model/env/hash.h"
#include "sim/job/memo/file_steps.h"
#include "sim/strategy/split_mix.h"

namespace derail::sim::job {

std::uint64_t digest_of_launch(const Servers& servers, const RunFiles& files,
                               const Launch& launch) {
  const Json all = {launch.number,
                    launch.arguments,
                    servers.ranks(),
                    servers.machines(),
                    to_json(launch.observation),
                    files.folders().changed};
  std::string bytes;
  Json::to_cbor(all, bytes);
  return hash_bytes(bytes, digest_of_diversions(files));
}

std::uint64_t digest_of_call(const Gate& gate, int injected, std::int64_t result) {
  const bool fails_by_itself = injected == 0 && result < 0 && changes_names(*gate.as<FileCall>());
  return mix_seeds(injected, fails_by_itself ? -result : 0);
}

}  // namespace derail::sim::job
