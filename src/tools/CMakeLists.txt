find_package(nlohmann_json 3.10 REQUIRED)
weft_folder(tools PUBLIC weft_run weft_check weft_cuda PRIVATE weft_cpu weft_mpi nlohmann_json::nlohmann_json)

# Sets NAME to the text of the files, and NAME_HASH to its SHA-256 in base64, by which the page's
# Content-Security-Policy lets that text in and nothing else.
function(weft_embed name)
  set(text "\n")
  foreach(file IN LISTS ARGN)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page/${file})
    file(READ report/page/${file} part)
    string(APPEND text "${part}")
  endforeach()
  string(REPLACE "\r" "" text "${text}")
  string(SHA256 hex "${text}")
  string(REGEX REPLACE ".." "\\\\x\\0" escapes ${hex})
  execute_process(COMMAND printf ${escapes} COMMAND base64
                  OUTPUT_VARIABLE hash OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${name} "${text}" PARENT_SCOPE)
  set(${name}_HASH "sha256-${hash}" PARENT_SCOPE)
endfunction()

weft_embed(STYLE page.css)
weft_embed(SCRIPT elements.js numbers.js plot.js curves.js experts.js timeline.js tables.js main.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/page/page.html)
file(READ report/page/page.html PAGE)
string(CONFIGURE "${PAGE}" PAGE @ONLY)
file(CONFIGURE OUTPUT generated/page.inc CONTENT "R\"weft_page(@PAGE@)weft_page\"\n" @ONLY)
target_include_directories(weft_tools PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
