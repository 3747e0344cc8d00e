// The error of an allocator whose device is full.
#pragma once

#include <stdexcept>

#include "core/allocator.hpp"

namespace weft::inline core {

inline const char* describe(Purpose purpose) {
  constexpr std::array<const char*, kPurposes> kNames{"weights", "gradients", "optimizer state",
                                                      "activations", "workspace"};
  return kNames.at(static_cast<size_t>(purpose));
}

struct OutOfMemory : std::runtime_error {
  OutOfMemory(const std::string& message, const std::array<int64_t, kPurposes>& wanted)
      : std::runtime_error(message), wanted_bytes(wanted) {}

  std::array<int64_t, kPurposes> wanted_bytes;  // By purpose, with the request that failed.
};

}  // namespace weft::inline core
