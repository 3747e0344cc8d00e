# The tests also read checkpoints as any other HDF5 program would.
find_package(HDF5 1.10 REQUIRED COMPONENTS C)
weft_unit_test(io weft_io HDF5::HDF5)
