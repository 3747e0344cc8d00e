# weft_folder(NAME [PUBLIC libs...] [PRIVATE libs...])
#
# Makes the library weft_NAME from every source below the current folder. Its headers are reached as
# "NAME/file.hpp" through a link that only its dependants have on their include path, so the compiler
# refuses an include that points the wrong way.
function(weft_folder name)
  cmake_parse_arguments(arg "" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
  add_library(weft_${name} STATIC ${sources})

  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${name} SYMBOLIC)
  target_include_directories(weft_${name} PUBLIC ${include_root})
  target_link_libraries(weft_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()
