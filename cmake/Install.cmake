# What `cmake --install` puts under a prefix. The folders are fixed, since slurm/job.sh finds the program by them.

# The program remembers where it was linked from, so a site's or conda's libraries need no LD_LIBRARY_PATH.
# It is linked so at once: CMake would otherwise pad the list with empty entries, which mean the working directory.
set_target_properties(weft PROPERTIES INSTALL_RPATH $ORIGIN/../lib/weft INSTALL_RPATH_USE_LINK_PATH ON
                      BUILD_WITH_INSTALL_RPATH ON)
get_property(arrow_rpath GLOBAL PROPERTY WEFT_ARROW_RPATH)
set_property(TARGET weft APPEND PROPERTY INSTALL_RPATH ${arrow_rpath})
install(TARGETS weft DESTINATION bin)

# With its own copy of the CUDA runtime, it also starts on a machine that has no toolkit.
if(WEFT_HAS_CUDA)
  get_target_property(cudart CUDA::cudart IMPORTED_LOCATION)
  file(REAL_PATH ${cudart} cudart)
  install(FILES ${cudart} DESTINATION lib/weft RENAME libcudart.so.${CUDAToolkit_VERSION_MAJOR})
endif()

# share/weft is laid out like the checkout, so the manual's links and paths hold in both.
install(FILES README.md DESTINATION share/weft)
install(FILES environment.yml DESTINATION share/weft)
install(FILES benchmarks/README.md DESTINATION share/weft/benchmarks)
install(DIRECTORY docs DESTINATION share/weft)
install(DIRECTORY slurm DESTINATION share/weft USE_SOURCE_PERMISSIONS
        FILES_MATCHING PATTERN *.sbatch PATTERN job.sh PATTERN site.sh.example)
# By name, since an example that has been run holds data and run folders.
file(GLOB examples RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     examples/README.md examples/*/*.toml examples/*/config*.json examples/*/*.py)
foreach(example IN LISTS examples)
  get_filename_component(folder ${example} DIRECTORY)
  if(example MATCHES "\\.py$")
    install(PROGRAMS ${example} DESTINATION share/weft/${folder})
  else()
    install(FILES ${example} DESTINATION share/weft/${folder})
  endif()
endforeach()

install(FILES completion/weft.bash DESTINATION share/bash-completion/completions RENAME weft)
install(FILES completion/weft.fish DESTINATION share/fish/vendor_completions.d)
# Debian's zsh looks in one folder under /usr, and every other zsh in another.
install(CODE [[
  set(zsh_folder site-functions)
  if(CMAKE_INSTALL_PREFIX STREQUAL /usr AND EXISTS /etc/debian_version)
    set(zsh_folder vendor-completions)
  endif()]])
install(FILES completion/_weft DESTINATION "share/zsh/\${zsh_folder}")
