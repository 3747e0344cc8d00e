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

# One of two files reads Parquet, or says how to do without.
option(WEFT_PARQUET "Read Parquet files, if Arrow's library is found" ON)
if(WEFT_PARQUET)
  find_package(Parquet CONFIG QUIET)
endif()
get_target_property(sources weft_io SOURCES)
if(WEFT_PARQUET AND Parquet_FOUND AND Parquet_VERSION VERSION_GREATER_EQUAL 21)
  message(STATUS "Parquet: Arrow ${Parquet_VERSION}")
  list(FILTER sources EXCLUDE REGEX "/no_parquet\\.cpp$")
  set_source_files_properties(raw/parquet.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  # Arrow's headers are reached through links, since other versions of fmt and the like may lie beside them.
  get_target_property(arrow_headers Arrow::arrow_shared INTERFACE_INCLUDE_DIRECTORIES)
  list(GET arrow_headers 0 arrow_headers)
  set(arrow_links ${CMAKE_CURRENT_BINARY_DIR}/arrow-include)
  file(MAKE_DIRECTORY ${arrow_links})
  foreach(name arrow parquet)
    file(CREATE_LINK ${arrow_headers}/${name} ${arrow_links}/${name} SYMBOLIC)
  endforeach()
  target_include_directories(weft_io SYSTEM PRIVATE ${arrow_links})
  target_link_libraries(weft_io INTERFACE $<LINK_ONLY:Parquet::parquet_shared> $<LINK_ONLY:Arrow::arrow_shared>)
else()
  message(STATUS "Parquet: off (it needs Arrow 21 or newer), so such files must be piped in")
  list(FILTER sources EXCLUDE REGEX "/parquet\\.cpp$")
endif()
set_target_properties(weft_io PROPERTIES SOURCES "${sources}")
