weft_folder(run PUBLIC weft_plan weft_data weft_cuda PRIVATE weft_cpu weft_mpi)
