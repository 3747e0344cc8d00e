// A 128-bit hash of content, for cache keys and fingerprints. It guards against accidents, not forgery.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace weft::inline base {

class Digest {
 public:
  Digest();
  // Where the bytes are cut into calls does not count.
  Digest& add(std::string_view bytes);
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace weft::inline base
