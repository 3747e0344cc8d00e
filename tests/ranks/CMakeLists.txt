weft_test_program(ranks weft_cli)

# weft_ranks_test(SUITE RANKS TOPIC): runs one suite of ranks_test under mpiexec.
function(weft_ranks_test suite ranks topic)
  set(name ${suite}_on_${ranks})
  add_test(NAME ${name} COMMAND ${WEFT_MPIEXEC} ${ranks} $<TARGET_FILE:ranks_test> --gtest_filter=${suite}.*)
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 LABELS ${topic} ENVIRONMENT "${WEFT_MPI_ENVIRONMENT}")
endfunction()

weft_ranks_test(Groups 2 groups)
weft_ranks_test(Groups 3 groups)
weft_ranks_test(Mesh 12 groups)
weft_ranks_test(DataParallel 2 dp)
weft_ranks_test(DataParallel 3 dp)
