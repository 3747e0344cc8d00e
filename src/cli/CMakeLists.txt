find_package(Boost 1.74 REQUIRED CONFIG COMPONENTS program_options)
weft_folder(cli PUBLIC weft_tools PRIVATE weft_mpi Boost::program_options)
target_compile_definitions(weft_cli PUBLIC WEFT_VERSION="${PROJECT_VERSION}")

add_executable(weft main.cpp)
target_link_libraries(weft PRIVATE weft_cli)
set_target_properties(weft PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
