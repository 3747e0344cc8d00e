find_package(HDF5 1.10 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)

file(GLOB targets CONFIGURE_DEPENDS *_targets.cpp)
add_library(fuzz_targets STATIC target.cpp ${targets})
target_compile_options(fuzz_targets PUBLIC -O0)
target_link_libraries(fuzz_targets PUBLIC weft_support PRIVATE weft_tools HDF5::HDF5 ZLIB::ZLIB ${ZSTD_LIBRARY})
target_include_directories(fuzz_targets SYSTEM PRIVATE ${ZSTD_INCLUDE_DIR})

add_executable(fuzz_test seeds_test.cpp)
target_link_libraries(fuzz_test PRIVATE fuzz_targets GTest::gtest_main)
add_test(NAME fuzz COMMAND fuzz_test)
set_tests_properties(fuzz PROPERTIES TIMEOUT 300 LABELS unit)

# Every build compiles and lints the entry points, but only clang can link them.
add_library(fuzz_entry OBJECT libfuzzer_entry.cpp)
target_link_libraries(fuzz_entry PUBLIC fuzz_targets)
if(WEFT_FUZZ)
  add_executable(weft_fuzz)
  target_link_libraries(weft_fuzz PRIVATE fuzz_entry)
  target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer)
endif()
