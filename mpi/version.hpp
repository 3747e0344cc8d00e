// Which MPI library is loaded.
#pragma once

#include <string>

namespace weft {

// "Open MPI v4.1.4". It does not start MPI.
std::string mpi_version();

}  // namespace weft
