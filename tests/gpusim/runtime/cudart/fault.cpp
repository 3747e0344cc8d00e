// Prints a fault and ends the process.
#include "cudart/fault.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <array>

namespace weft::gpusim {

void end_with_fault(std::string_view message) {
  const auto piece = [](std::string_view text) { return iovec{const_cast<char*>(text.data()), text.size()}; };
  // One write, so that the lines of several ranks do not mix.
  const std::array pieces{piece("gpusim fault: "), piece(message), piece("\n")};
  [[maybe_unused]] const ssize_t written = writev(STDERR_FILENO, pieces.data(), pieces.size());
  _exit(fault_exit_status);
}

}  // namespace weft::gpusim
