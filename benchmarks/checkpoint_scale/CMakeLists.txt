add_executable(checkpoint_scale checkpoint_scale.cpp)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
target_link_libraries(checkpoint_scale PRIVATE weft_run HDF5::HDF5)
set_target_properties(checkpoint_scale PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
