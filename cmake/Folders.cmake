# weft_folder(NAME [PUBLIC libs...] [PRIVATE libs...])
#
# Makes the library weft_NAME from every source below the current folder but main.cpp. Its headers are reached
# as "NAME/file.hpp" through a link that only its dependants have on their include path, so the compiler
# refuses an include that points the wrong way.
function(weft_folder name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
  list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/main.cpp)
  add_library(weft_${name} STATIC ${sources})

  # A unity batch is one whole folder, so no file's neighbours change when a file is added elsewhere.
  set_target_properties(weft_${name} PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder})
  endforeach()

  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  target_include_directories(weft_${name} PUBLIC ${include_root})
  target_link_libraries(weft_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# weft_find_c_library(NAME HEADER LIBRARY): the target weft::NAME, for a library with no CMake package.
function(weft_find_c_library name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(weft::${name} UNKNOWN IMPORTED)
  set_target_properties(weft::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()
