# The stand-in CUDA libraries, in build/gpusim/. They are test tools, and are never installed.

add_custom_target(gpusim ALL)

# weft_stand_in(FOLDER LIBRARY MAJOR libs...): libLIBRARY.so.MAJOR, from the sources in FOLDER.
function(weft_stand_in folder library major)
  set(target gpusim_${folder})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${target} SHARED ${sources})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${major}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpusim)
  target_include_directories(${target} PRIVATE . ..)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE fmt::fmt Threads::Threads ${ARGN})
  # Queued work and the NCCL thread outlive a dlclose.
  target_link_options(${target} PRIVATE -Wl,-z,nodelete -Wl,--no-undefined)
  # NVIDIA's libraries, but for NCCL, give their symbols a version named after the file.
  if(NOT library STREQUAL nccl)
    set(script ${CMAKE_CURRENT_BINARY_DIR}/${library}.map)
    file(CONFIGURE OUTPUT ${script} CONTENT "lib${library}.so.${major} { global: *; };\n")
    target_link_options(${target} PRIVATE -Wl,--version-script=${script})
  endif()
  add_dependencies(gpusim ${target})
endfunction()

# The runtime holds the memory and the streams, which the other two share.
weft_stand_in(cudart cudart ${CUDAToolkit_VERSION_MAJOR} gpusim_ptx)
weft_stand_in(cublaslt cublasLt ${CUDAToolkit_VERSION_MAJOR} gpusim_cudart)
weft_stand_in(nccl nccl 2 gpusim_cudart)
target_compile_options(gpusim_cublaslt PRIVATE -O3)

add_subdirectory(tests)
