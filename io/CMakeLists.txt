find_package(CURL 7.32 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Iconv REQUIRED)
find_package(LibArchive 3.3 REQUIRED)
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
weft_find_c_library(ZSTD zstd.h zstd)

weft_folder(io PUBLIC weft_core
  PRIVATE CURL::libcurl HDF5::HDF5 ZLIB::ZLIB weft::ZSTD Iconv::Iconv LibArchive::LibArchive ${CMAKE_DL_LIBS})
if(WEFT_SANITIZE)
  target_compile_options(weft_io PRIVATE -fsanitize=alignment)  # It casts bytes from files.
endif()

# arrow/ is a module of its own, which is loaded on first use.
get_target_property(sources weft_io SOURCES)
list(FILTER sources EXCLUDE REGEX "/io/arrow/[^/]*$")
set_target_properties(weft_io PROPERTIES SOURCES "${sources}")
add_subdirectory(arrow)
