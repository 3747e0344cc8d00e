find_package(CURL 7.32 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Iconv REQUIRED)
find_package(LibArchive 3.3 REQUIRED)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
find_package(nlohmann_json 3.10 REQUIRED)

# weft_find_c_library(NAME HEADER LIBRARY): the target weft::NAME, for a library with no CMake package.
function(weft_find_c_library name header library)
  find_path(${name}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${name}_LIBRARY ${library} REQUIRED)
  add_library(weft::${name} UNKNOWN IMPORTED)
  set_target_properties(weft::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

weft_find_c_library(PCRE2 pcre2.h pcre2-8)
weft_find_c_library(UTF8PROC utf8proc.h utf8proc)
weft_find_c_library(XXHASH xxhash.h xxhash)
weft_find_c_library(ZSTD zstd.h zstd)

weft_folder(io
  PUBLIC weft_core
  PRIVATE CURL::libcurl Threads::Threads HDF5::HDF5 nlohmann_json::nlohmann_json
          weft::PCRE2 weft::UTF8PROC weft::XXHASH ZLIB::ZLIB weft::ZSTD Iconv::Iconv LibArchive::LibArchive
          ${CMAKE_DL_LIBS})

# arrow/ is a module of its own, which is loaded on first use.
get_target_property(sources weft_io SOURCES)
list(FILTER sources EXCLUDE REGEX "/io/arrow/[^/]*$")
set_target_properties(weft_io PROPERTIES SOURCES "${sources}")
add_subdirectory(arrow)
