find_package(Eigen3 3.4 REQUIRED NO_MODULE)
weft_folder(support PUBLIC weft_io GTest::gtest PRIVATE Eigen3::Eigen)
