// A library for LD_PRELOAD that corrupts one message, as faulty memory would. It flips the lowest bit of the
// FLIP_AT-th message of FLIP_BYTES bytes that the rank FLIP_RANK sends.
#include <mpi.h>

#include <atomic>
#include <cstdlib>

namespace {

long number(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? -1 : std::strtol(value, nullptr, 10);
}

}  // namespace

extern "C" int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
                         MPI_Request* request) {
  static std::atomic<long> seen = 0;
  int rank = 0;
  PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == number("FLIP_RANK") && count == number("FLIP_BYTES") && ++seen == number("FLIP_AT"))
    *static_cast<unsigned char*>(const_cast<void*>(buf)) ^= 1U;
  return PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
}
