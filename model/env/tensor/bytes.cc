#include "model/env/tensor/bytes.h"

#include "model/env/hash.h"

namespace derail {

std::uint64_t hash_tensor(const at::Tensor& tensor, std::uint64_t seed) {
  const at::Tensor host = tensor.detach().cpu().contiguous();
  return hash_bytes({static_cast<const char*>(host.const_data_ptr()), host.nbytes()}, seed);
}

}  // namespace derail
