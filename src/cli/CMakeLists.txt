find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS program_options)
find_package(hwy 1.0 REQUIRED)
weft_folder(cli PUBLIC weft_tools weft_cuda PRIVATE weft_check weft_cpu weft_mpi Boost::program_options hwy::hwy)
target_compile_definitions(weft_cli PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

# main() is in the library, with everything else.
add_executable(weft $<TARGET_OBJECTS:weft_cli>)
target_link_libraries(weft PRIVATE weft_cli)
set_target_properties(weft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINKER_LANGUAGE CXX)

# Test programs bring their own main(), and Highway includes the other file once for each instruction set.
set_source_files_properties(main.cpp bench_cpu_peak.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
