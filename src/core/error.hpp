// The two ways in which a command ends badly. A message names the key or file, what was found, and what
// would work.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace weft {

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

}  // namespace weft

// A promise between two parts of weft. It is checked in every build.
#define WEFT_ASSERT(condition) \
  ((condition) ? void() : ::weft::fail("internal error: {} at {}:{}", #condition, __FILE__, __LINE__))
