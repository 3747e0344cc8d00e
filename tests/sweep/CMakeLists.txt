add_executable(sweep_driver driver.cpp)
target_link_libraries(sweep_driver PRIVATE weft_tools)

add_test(NAME sweep COMMAND ${PROJECT_SOURCE_DIR}/scripts/sweep --seed 1 --draws 48
                            --driver $<TARGET_FILE:sweep_driver> --mpiexec ${launcher})
set_tests_properties(sweep PROPERTIES TIMEOUT 600 LABELS sweep)
