cmake_minimum_required(VERSION 3.25)
# FindHDF5 needs the C language.
project(weft VERSION 0.2.0 LANGUAGES C CXX)

option(WEFT_WERROR "Treat compiler warnings as errors" OFF)
option(WEFT_TESTS "Build the tests" ON)

include(cmake/Toolchain.cmake)
include(cmake/Folders.cmake)
include(cmake/Cuda.cmake)

find_package(fmt 9 REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)  # Keeps fmt::format in fmt/core.h, the cheaper header of fmt 9.
endif()
find_package(Threads REQUIRED)

# Each may build only on those above it: see docs/internals/architecture.md.
add_subdirectory(src/base)
add_subdirectory(src/core)
add_subdirectory(src/job)
add_subdirectory(io)
add_subdirectory(src/cpu)
add_subdirectory(src/check)
add_subdirectory(mpi)
if(WEFT_HAS_CUDA)
  add_subdirectory(cuda)
else()
  add_subdirectory(src/no_cuda)
endif()
foreach(folder text parallel model hf data optim engine options plan run tools cli)
  add_subdirectory(src/${folder})
endforeach()

include(cmake/Install.cmake)
include(cmake/Package.cmake)

if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks/checkpoint_scale)
  if(WEFT_HAS_CUDA)
    add_subdirectory(benchmarks/kernel_trace)
  endif()
endif()
