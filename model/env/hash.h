#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace derail {

/// XXH3, 64 bits. Passing the last hash as `seed` chains hashes.
std::uint64_t hash_bytes(std::string_view bytes, std::uint64_t seed = 0);

/// Sixteen lower-case digits.
std::string to_hex(std::uint64_t value);

/// hash_bytes of everything added, without holding it.
class Hasher {
 public:
  Hasher();
  void add(std::string_view bytes);
  std::uint64_t value() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace derail
