add_executable(sweep_driver driver.cpp)
target_link_libraries(sweep_driver PRIVATE weft_tools)

set(sweep ${PROJECT_SOURCE_DIR}/scripts/sweep --seed 1 --driver $<TARGET_FILE:sweep_driver> --mpiexec ${launcher})
add_test(NAME sweep COMMAND ${sweep} --draws 48)
add_test(NAME sweep_fp8 COMMAND ${sweep} --draws 32 --precision fp8)
add_test(NAME sweep_tuning COMMAND ${sweep} --draws 64 --tuning)
add_test(NAME sweep_exact COMMAND ${sweep} --draws 48 --exact)
set_tests_properties(sweep sweep_fp8 sweep_tuning sweep_exact PROPERTIES TIMEOUT 600 LABELS sweep)
