find_package(Eigen3 3.4 REQUIRED NO_MODULE)
weft_folder(support PUBLIC weft_text GTest::gtest PRIVATE Eigen3::Eigen)

# The families' configs are compiled in, because scripts/gpu-bundle takes test programs away from the sources.
file(GLOB configs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/golden/families/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${configs})
set(rows "")
foreach(config IN LISTS configs)
  cmake_path(GET config STEM LAST_ONLY family)
  file(READ ${config} text)
  string(APPEND rows "{\"${family}\", R\"(${text})\"},\n")
endforeach()
file(CONFIGURE OUTPUT family_configs.inc CONTENT "@rows@" @ONLY)
target_include_directories(weft_support PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
