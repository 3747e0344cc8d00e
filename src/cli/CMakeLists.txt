find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS program_options)
weft_folder(cli PUBLIC weft_tools PRIVATE weft_cpu weft_mpi Boost::program_options)
target_compile_definitions(weft_cli PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

# main() is in the library, with everything else.
add_executable(weft $<TARGET_OBJECTS:weft_cli>)
target_link_libraries(weft PRIVATE weft_cli)
set_target_properties(weft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINKER_LANGUAGE CXX)

# Test programs bring their own main().
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
