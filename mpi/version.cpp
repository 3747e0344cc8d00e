#include "mpi/version.hpp"

#include <mpi.h>

namespace weft {

std::string mpi_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  // What follows the first clause describes the build.
  return text.substr(0, text.find_first_of(",\n\0", 0, 3));
}

}  // namespace weft
