// How the simulator ends a program that has broken a rule.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace weft::gpusim {

// No other ending of weft or of a test uses this status.
constexpr int fault_exit_status = 86;

// Prints one line and exits at once. Safe in a signal handler.
[[noreturn]] void end_with_fault(std::string_view message);

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> format, Args&&... args) {
  end_with_fault(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace weft::gpusim
