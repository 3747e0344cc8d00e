find_package(Eigen3 3.4 REQUIRED NO_MODULE)
weft_folder(core PUBLIC weft_base PRIVATE Eigen3::Eigen)
