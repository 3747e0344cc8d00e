find_package(HDF5 1.10 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/coverage\\.cpp$")
add_executable(weft_fuzz ${sources})
target_compile_options(weft_fuzz PRIVATE -O0)
target_include_directories(weft_fuzz SYSTEM PRIVATE ${ZSTD_INCLUDE_DIR})
target_link_libraries(weft_fuzz PRIVATE weft_support weft_tools weft_coverage HDF5::HDF5 ZLIB::ZLIB ${ZSTD_LIBRARY})

# Only the sanitized build reports its coverage. Elsewhere the fuzzer mutates the seeds blindly.
add_library(weft_coverage STATIC coverage.cpp)
target_compile_options(weft_coverage PRIVATE -O2 -fno-sanitize=all)
set_target_properties(weft_coverage PROPERTIES UNITY_BUILD OFF)
if(WEFT_SANITIZE)
  target_compile_options(weft_io PRIVATE -fsanitize=alignment)
  foreach(folder weft_base weft_io weft_text weft_hf weft_data weft_options weft_run weft_tools)
    target_compile_options(${folder} PRIVATE -fsanitize-coverage=trace-pc)
    target_link_libraries(${folder} PRIVATE weft_coverage)
  endforeach()
endif()

add_test(NAME fuzz COMMAND weft_fuzz --seed 1 --runs 100)
set_tests_properties(fuzz PROPERTIES TIMEOUT 300 LABELS unit)
