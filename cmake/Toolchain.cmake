# Language level, warnings, and the tools that keep rebuilds quick.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# The standard headers are most of a file's cost, so the files of a folder are compiled and linted together.
option(CMAKE_UNITY_BUILD "Compile a folder's files together" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Kernel arguments are structs whose optional members are left out on purpose.
set(warnings -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12\\.")
  list(APPEND warnings -Wno-restrict)  # False alarms inside std::string: GCC bug 105329.
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  list(APPEND warnings -Wno-subobject-linkage)  # It takes a file of a batch for a header.
endif()
if(WEFT_WERROR)
  list(APPEND warnings -Werror)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

option(WEFT_SANITIZE "Build with the address and undefined-behaviour sanitizers: see scripts/sanitize" OFF)
if(WEFT_SANITIZE)
  # Checks on every use of a pointer would double the build's time. A null pointer faults anyway, and only io
  # casts bytes that may be misaligned.
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=null,vptr,pointer-overflow,alignment
      -fno-sanitize-recover=all)
  # To save more time: little optimisation, and no AVX-512 kernels.
  set(CMAKE_CXX_FLAGS_RELEASE "-Og -g1")
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    add_compile_options(--param=asan-instrumentation-with-call-threshold=0)
  endif()
  add_compile_definitions(_GLIBCXX_ASSERTIONS HWY_BROKEN_TARGETS=HWY_AVX3)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers}>")
  add_link_options(${sanitizers})
endif()

option(WEFT_FUZZ "With clang and WEFT_SANITIZE, report coverage to libFuzzer: see scripts/fuzz" OFF)
if(WEFT_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
  add_compile_definitions(__SANITIZE_ADDRESS__)  # Only GCC defines it.
endif()

# No object depends on where the checkout lies, so a second checkout is served from the cache.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")
find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_PROGRAM})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=mold WEFT_HAS_MOLD)
if(WEFT_HAS_MOLD)
  add_link_options(-fuse-ld=mold)
endif()
