// The two ways in which a command ends badly. A message names the key or file, what was found, and what
// would work.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "base/assert.hpp"

namespace weft::inline base {

// The user can mend this by changing a setting or a file. Exit status 2; any other exception gives 1.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw std::runtime_error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace weft::inline base
